"""A full-size buffer that is only ever summed shrinks to one number for each row, which the kernel sums itself."""

from collections.abc import Iterator

import libcst as cst

from liger_perf_workflows.optimize.diagnosis import Cause
from liger_perf_workflows.proposers.insertions import passing
from liger_perf_workflows.proposers.rewrites.coverage import is_stride
from liger_perf_workflows.proposers.rewrites.edits import Edits, leading_lines, parse
from liger_perf_workflows.proposers.rewrites.flow import Flow
from liger_perf_workflows.proposers.rewrites.kernel import STORE, Access
from liger_perf_workflows.proposers.rewrites.layout import TileLoop, scaled_by, tile_loops
from liger_perf_workflows.proposers.rewrites.lean_mode import LEAN, dispatch_to
from liger_perf_workflows.proposers.rewrites.project import KernelCall, Project
from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.proposers.rewrites.syntax import argument, code, find, mentioned, operand, statements, walk
from liger_perf_workflows.proposers.rewrites.values import Value, parameter, program_id

_FLAG = "SUM_ROWS"


def _find(project: Project) -> Iterator[Rewrite]:
    for launch in project.sole_launches():
        rewrites = (_rewrite(project, launch, each, tiles) for each, tiles in _row_stores(launch))
        if _FLAG not in mentioned(launch.kernel.function) and (found := next(filter(None, rewrites), None)):
            yield found


def _row_stores(launch: KernelCall) -> Iterator[tuple[Access, TileLoop]]:
    """A pointer's only access, where it writes the program's row tile by tile."""
    kernel = launch.kernel
    for tiles in tile_loops(kernel):
        for store in kernel.writes:
            row, columns = store.offsets[:1], store.offsets[1:]
            is_alone = store.op == STORE and kernel.through(store.pointer) == [store]
            is_in_loop = tiles.loop in statements(kernel.function) and kernel.statement(store.call) in statements(
                tiles.loop
            )
            if is_alone and is_in_loop and tiles.is_columns(columns) and tiles.is_mask(store.mask):
                stride = scaled_by(row[0], program_id(0))
                if stride and _has_own_stride(launch, store, stride) and not find(tiles.loop, cst.Return):
                    yield store, tiles


def _has_own_stride(launch: KernelCall, store: Access, stride: str) -> bool:
    """The launch takes nothing else from the buffer, and the kernel uses its stride for nothing else."""
    host, kernel, buffer = launch.host, launch.kernel, launch.given(store.pointer)
    if buffer is None or not is_stride(launch.given(stride), buffer, 0, 2):
        return False
    own = {launch.argument(store.pointer), launch.argument(stride)}
    passed = [each for each in host.reads(buffer) if launch.call in host.around(each)]
    others = [*(kernel[each.call] for each in kernel.accesses if each is not store), *kernel[store.call].args[1:]]
    return all(own.intersection(host.around(each)) for each in passed) and not any(
        parameter(stride) in each.parts for each in others
    )


def _rewrite(project: Project, launch: KernelCall, store: Access, tiles: TileLoop) -> Rewrite | None:
    host, kernel, buffer = launch.host, launch.kernel, launch.given(store.pointer)
    made = next((each for each in host.calls("torch.zeros", "torch.zeros_like") if host[each] is buffer), None)
    dtype, grid, shape = buffer and buffer.given(None, "dtype"), launch.grid_code, made and _shape(made)
    if not made or not buffer or not shape or not dtype or dtype.text != "torch.float32" or len(launch.grid) != 1:
        return None
    others = [each for each in host.reads(buffer) if launch.call not in host.around(each)]
    edits, dispatch = Edits(), dispatch_to(project, host)
    rows = code(grid.elements[0].value) if isinstance(grid, cst.Tuple) else f"{code(grid)}[0]"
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
    if not _is_known(host, rows, made):
        return None
    edits.change(made, lambda call: _zeros(call, smaller))
    edits.add_argument(launch.call, f"{_FLAG}={flag}")

    total, statement = kernel.unused_name("lane_sums"), kernel.statement(store.call)
    values, mask = (cst.ensure_type(argument(store.call, *each), cst.Arg).value for each in ((1, "value"), (2, "mask")))
    (choice,) = parse(f"if {_FLAG}:\n    {total} += tl.where({code(mask)}, {code(values)}, 0.0)")
    kept = cst.Else(cst.IndentedBlock([statement.with_changes(leading_lines=())]))
    edits.change(statement, lambda _: choice.with_changes(leading_lines=leading_lines(statement), orelse=kept))
    # One sum for each lane, so that the loop has no barrier.
    (start_at_zero,) = parse(f"{total} = tl.zeros(({tiles.block.text},), dtype=tl.float32)")
    # The loop's own opening lines go in front of the sum that it builds.
    edits.before(tiles.loop, [start_at_zero.with_changes(leading_lines=tiles.loop.leading_lines)])
    edits.change(tiles.loop, lambda loop: loop.with_changes(leading_lines=()))
    if (start := _row_start(launch, store, tiles)) is None:
        return None
    edits.after(tiles.loop, f"\nif {_FLAG}:\n    tl.store({start}, tl.sum({total}, axis=0))")
    edits.add_parameter(kernel.function, f"{_FLAG}: tl.constexpr = False")
    return Rewrite(kernel.name, edits)


def _shape(zeros: cst.Call) -> str:
    """Empty where it isn't spelled out."""
    sizes = [each.value for each in zeros.args if not each.keyword]
    if not sizes or any(each.star for each in zeros.args):
        return ""
    if code(zeros.func).endswith("_like"):
        return f"{operand(sizes[0])}.shape"
    return code(sizes[0]) if len(sizes) == 1 else f"({', '.join(map(code, sizes))})"


def _zeros(old: cst.Call, shape: str) -> cst.Call:
    first, keywords = old.args[0], [each for each in old.args if each.keyword]
    args = [first.with_changes(value=cst.parse_expression(shape)), *keywords]
    new = old.with_changes(func=cst.parse_expression("torch.zeros"), args=args)
    needs_device = code(old.func).endswith("_like") and not argument(old, None, "device")
    return passing(new, f"device={operand(first.value)}.device") if needs_device else new


def _only_summed(host: Flow, reads: list[cst.Name]) -> bool:
    def is_summed(read: cst.Name) -> bool:
        whole: Value | None = host.values.get(host.parent(host.parent(read)))
        return whole is not None and whole.op in ("torch.sum", ".sum()") and whole.args == (host[read],)

    return bool(reads) and all(map(is_summed, reads))


def _is_known(host: Flow, expression: str, at: cst.Call) -> bool:
    """Whether the expression's variables have their last value by then."""
    targets = [each for each in walk(host.function) if isinstance(each, cst.AssignTarget | cst.AugAssign)]
    targets = [each for each in targets if host.runs_before(at, each)]
    return not any(mentioned(cst.parse_expression(expression)) & mentioned(each.target) for each in targets)


def _row_start(launch: KernelCall, store: Access, tiles: TileLoop) -> str | None:
    """The address less its columns, if the code after the loop can still say it."""
    kernel, start = launch.kernel, store.call.args[0].value
    while isinstance(start, cst.BinaryOperation) and (kernel[start].is_block or tiles.start in kernel[start].parts):
        start = start.left
    in_loop = {name for each in find(tiles.loop, cst.AssignTarget) for name in mentioned(each)}
    is_row = kernel[start].operands("Add")[1:] == store.offsets[:1]
    return code(start) if is_row and not mentioned(start) & in_loop else None


RULE = Rule(
    name="summed-buffer",
    technique="row sums in place of a full-size buffer",
    hypothesis="Only the buffer's sum is used, so filling, writing and reading it are three needless passes.",
    answers=(Cause.HELPER_PASSES,),
    find=_find,
    saves_memory=True,
)
