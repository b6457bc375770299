"""A full-size buffer that is only ever summed shrinks to one number for each row, which the kernel sums itself."""

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from liger_perf_workflows.proposers.rewrites.lean_mode import LEAN, dispatch_to
from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits, leading_lines, parse
from liger_perf_workflows.source.flow import Flow
from liger_perf_workflows.source.insertions import passing
from liger_perf_workflows.source.layout import TileLoop, scaled_by, tile_loops, whole_row
from liger_perf_workflows.source.op_files import KernelCall, Project
from liger_perf_workflows.source.syntax import (
    argument,
    assigned,
    code,
    find,
    first_code,
    mentioned,
    operand,
    statements,
    walk,
)
from liger_perf_workflows.source.tensors import UNFILLED, ZEROED, has_shape, is_stride
from liger_perf_workflows.source.triton_kernel import STORE, Access, Kernel
from liger_perf_workflows.source.values import Value, parameter, program_id

_FLAG = "SUM_ROWS"
_FLOAT32 = ("torch.float32", "torch.float")


@dataclass(frozen=True)
class _RowStore:
    """A pointer's only access, where it writes the program's row."""

    store: Access
    # None where one block spans the row.
    tiles: TileLoop | None
    # The rows lie a width apart. Otherwise they lie the buffer's stride apart, which shrinks with the buffer.
    is_packed: bool


def _find(project: Project) -> Iterator[Rewrite]:
    for launch in project.sole_launches():
        rewrites = (_rewrite(project, launch, each) for each in _row_stores(launch))
        if _FLAG not in mentioned(launch.kernel.function) and (found := next(filter(None, rewrites), None)):
            yield found


def _row_stores(launch: KernelCall) -> Iterator[_RowStore]:
    kernel, body = launch.kernel, statements(launch.kernel.function)
    for store in kernel.writes:
        statement, buffer = kernel.statement(store.call), launch.given(store.pointer)
        tiles = next((each for each in tile_loops(kernel) if statement in statements(each.loop)), None)
        if store.op != STORE or kernel.through(store.pointer) != [store] or not store.offsets or not buffer:
            continue
        if tiles and tiles.loop in body and tiles.is_columns(store.offsets[1:]) and tiles.is_mask(store.mask):
            width = tiles.width.text if tiles.width.op == "parameter" else None
        elif statement in body and len(store.offsets) == 2 and store.mask and (row := whole_row(kernel)):
            width = row.width
        else:
            continue
        if stride := scaled_by(store.offsets[0], program_id(0)):
            is_packed = stride == width and has_shape(buffer, [*launch.grid, launch.given(width)])
            if _is_passed_alone(launch, store, None if is_packed else stride):
                yield _RowStore(store, tiles, is_packed)


def _is_passed_alone(launch: KernelCall, store: Access, stride: str | None) -> bool:
    """The launch takes nothing from the buffer but that stride, which the kernel uses for nothing else."""
    host, kernel, buffer = launch.host, launch.kernel, launch.given(store.pointer)
    if buffer is None or (stride and not is_stride(launch.given(stride), buffer, 0, 2)):
        return False
    own = {launch.argument(store.pointer), launch.argument(stride)}
    passed = [each for each in host.reads(buffer) if launch.call in host.around(each)]
    others = [*(kernel[each.call] for each in kernel.accesses if each is not store), *kernel[store.call].args[1:]]
    is_shared = stride is not None and any(parameter(stride) in each.parts for each in others)
    return all(own.intersection(host.around(each)) for each in passed) and not is_shared


def _rewrite(project: Project, launch: KernelCall, row: _RowStore) -> Rewrite | None:
    host, buffer = launch.host, launch.given(row.store.pointer)
    made = next((each for each in host.calls(*ZEROED, *UNFILLED) if host[each] is buffer), None)
    dtype, shape = buffer and buffer.given(None, "dtype"), made and _shape(made)
    if not made or not buffer or not shape or not dtype or dtype.text not in _FLOAT32 or len(launch.grid) != 1:
        return None
    others = [each for each in host.reads(buffer) if launch.call not in host.around(each)]
    edits, dispatch = Edits(), dispatch_to(project, host)
    if (rows := _rows(launch, made)) is None:
        return None
    if dispatch and (result := dispatch.result(buffer)):
        are_returned = all(any(isinstance(node, cst.Return) for node in host.around(each)) for each in others)
        if not are_returned or not _only_summed(dispatch.caller, dispatch.caller.reads(result)):
            return None
        dispatch.add_mode(project, edits)
        flag, smaller = LEAN, f"({rows}, 1) if {LEAN} else {shape}"
    elif _only_summed(host, others):
        flag, smaller = "True", f"({rows}, 1)"
    else:
        return None
    edits.change(made, lambda call: _of_shape(call, smaller))
    edits.add_argument(launch.call, f"{_FLAG}={flag}")
    _sum_in_kernel(launch.kernel, row, edits)
    return Rewrite(launch.kernel.name, edits)


def _sum_in_kernel(kernel: Kernel, row: _RowStore, edits: Edits) -> None:
    call, statement, tiles = row.store.call, kernel.statement(row.store.call), row.tiles
    if (start := None if row.is_packed else _row_start(kernel, row)) is None:
        start = kernel.unused_name("row_sum_ptr")
        apart = "" if row.is_packed else f" * {scaled_by(row.store.offsets[0], program_id(0))}"
        edits.before(first_code(kernel.function), f"{start} = {row.store.pointer} + tl.program_id(0){apart}")
    values, mask = (cst.ensure_type(argument(call, *each), cst.Arg).value for each in ((1, "value"), (2, "mask")))
    terms, total = f"tl.where({code(mask)}, {code(values)}, 0.0).to(tl.float32)", kernel.unused_name("lane_sums")
    summing = f"{total} += {terms}" if tiles else f"tl.store({start}, tl.sum({terms}, axis=0))"
    (choice,) = parse(f"if {_FLAG}:\n    {summing}")
    kept = cst.Else(cst.IndentedBlock([statement.with_changes(leading_lines=())]))
    edits.change(statement, lambda _: choice.with_changes(leading_lines=leading_lines(statement), orelse=kept))
    edits.add_parameter(kernel.function, f"{_FLAG}: tl.constexpr = False")
    if tiles:
        # One sum for each lane, so that the loop has no barrier.
        edits.open(tiles.loop, f"{total} = tl.zeros(({tiles.block.text},), dtype=tl.float32)")
        edits.after(tiles.loop, f"\nif {_FLAG}:\n    tl.store({start}, tl.sum({total}, axis=0))")


def _shape(zeros: cst.Call) -> str:
    """Empty where it isn't spelled out."""
    sizes = [each.value for each in zeros.args if not each.keyword]
    if not sizes or any(each.star for each in zeros.args):
        return ""
    if code(zeros.func).endswith("_like"):
        return f"{operand(sizes[0])}.shape"
    return code(sizes[0]) if len(sizes) == 1 else f"({', '.join(map(code, sizes))})"


def _of_shape(old: cst.Call, shape: str) -> cst.Call:
    first, keywords = old.args[0], [each for each in old.args if each.keyword and each.keyword.value != "memory_format"]
    args = [first.with_changes(value=cst.parse_expression(shape)), *keywords]
    args[-1] = args[-1].with_changes(comma=old.args[-1].comma)
    new = old.with_changes(func=cst.parse_expression(code(old.func).removesuffix("_like")), args=args)
    needs_device = code(old.func).endswith("_like") and not argument(old, None, "device")
    return passing(new, f"device={operand(first.value)}.device") if needs_device else new


def _only_summed(host: Flow, reads: list[cst.Name]) -> bool:
    def is_summed(read: cst.Name) -> bool:
        whole: Value | None = host.values.get(host.parent(host.parent(read)))
        return whole is not None and whole.op in ("torch.sum", ".sum()") and whole.args == (host[read],)

    return bool(reads) and all(map(is_summed, reads))


def _rows(launch: KernelCall, at: cst.Call) -> str | None:
    """The number of programs, as the host can say it where it makes the buffer."""
    host, grid = launch.host, launch.grid_code
    tuples = [each for each in find(host.function, cst.Tuple) if host.values.get(each) is host[grid]]
    later = [each for each in tuples if host.runs_before(at, each)]
    spellings = [f"{code(grid)}[0]"] * (grid not in tuples) + [code(each.elements[0].value) for each in later]
    return next((each for each in spellings if _is_known(host, each, at)), None)


def _is_known(host: Flow, expression: str, at: cst.Call) -> bool:
    """Whether the expression's variables have their last value by then."""
    targets = [each for each in walk(host.function) if isinstance(each, cst.AssignTarget | cst.AugAssign)]
    targets = [each for each in targets if host.runs_before(at, each)]
    return not any(mentioned(cst.parse_expression(expression)) & mentioned(each.target) for each in targets)


def _row_start(kernel: Kernel, row: _RowStore) -> str | None:
    """The address less its columns, if the code after the loop can still say it."""
    start = row.store.call.args[0].value
    columns = {row.tiles.start} if row.tiles else set()
    while isinstance(start, cst.BinaryOperation) and (kernel[start].is_block or columns & kernel[start].parts):
        start = start.left
    is_row = kernel[start].operands("Add")[1:] == row.store.offsets[:1]
    return code(start) if is_row and not (row.tiles and mentioned(start) & assigned(row.tiles.loop)) else None


RULE = Rule(
    name="summed-buffer",
    technique="row sums in place of a full-size buffer",
    hypothesis="Only the buffer's sum is used, so filling, writing and reading it are three needless passes.",
    answers=(Cause.HELPER_PASSES,),
    find=_find,
    saves_memory=True,
)
