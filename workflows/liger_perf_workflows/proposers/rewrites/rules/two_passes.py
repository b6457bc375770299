"""A row too wide for the registers is cut into column tiles, and the kernel runs twice.

The first pass leaves only each tile's share of the row's sums. The second adds the shares and does the rest. Both
are the same source: the compiler drops what a pass doesn't use.
"""

from collections.abc import Iterator

import libcst as cst

from liger_perf_workflows.proposers.launch_settings.knobs import Kind
from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.proposers.rewrites.tiling import Tiling, tilings
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.layout import row_loops
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.source.syntax import code, find, mentioned, operand, simple, statements
from liger_perf_workflows.source.triton_kernel import Kernel
from liger_perf_workflows.source.values import REDUCTIONS

_HELPER = "_sum_over_row"
_HELPER_CODE = f'''

@triton.jit
def {_HELPER}(values, sums_ptr, slot, STAGE: tl.constexpr, MAX_TILES: tl.constexpr):
    """
    Stage 0: the block is the whole row. For a row that is split into column tiles, stage 1 stores this
    tile's share of the sum, and stage 2 adds the shares up.
    """
    total = tl.sum(values, axis=0)
    if STAGE == 1:
        tl.store(sums_ptr + slot * MAX_TILES + tl.program_id(1), total)
    if STAGE == 2:
        tiles = tl.arange(0, MAX_TILES)
        shares = tl.load(sums_ptr + slot * MAX_TILES + tiles, mask=tiles < tl.num_programs(1), other=0.0)
        whole = tl.sum(shares, axis=0)
        total = whole.to(total.dtype)
    return total'''
_WRITES = "STAGE != 1"
_NEW_NAMES = {"sums_ptr", "STAGE", "MAX_TILES", "n_tiles", "max_tiles", "tile_sums", "stage"}


def _find(project: Project) -> Iterator[Rewrite]:
    for tiling in tilings(project):
        kernel, host = tiling.launch.kernel, tiling.launch.host
        has_room = not _NEW_NAMES & (mentioned(kernel.function) | mentioned(host.function))
        if has_room and tiling.launch.tensor and _has_independent_sums(kernel) and (rows := _rows(tiling)):
            yield Rewrite(kernel.name, _edits(project, tiling, *rows))


def _has_independent_sums(kernel: Kernel) -> bool:
    """The first pass sees only partial sums, so neither a sum nor the way to one may depend on another."""
    sums = [kernel[each] for each in kernel.reductions]
    steering = [each.test for each in find(kernel.function, cst.If)]
    steering += [each.iter for each in find(kernel.function, cst.For)]
    inputs = [*(each.args[0] for each in sums), *(kernel[each] for each in steering)]
    inputs += [each.address for each in kernel.loads]
    return (
        bool(sums)
        and all(each.op == "tl.sum" and each.args[0].is_block and len(each.args) <= 2 for each in sums)
        and not any(each.uses(*REDUCTIONS) for each in inputs)
        and all(isinstance(simple(kernel.statement(each.call)), cst.Expr) for each in kernel.writes)
    )


def _rows(tiling: Tiling) -> tuple[str, str] | None:
    """Which row a sum belongs to, as the kernel says it, and how many rows there are, as the host does."""
    kernel, launch = tiling.launch.kernel, tiling.launch
    places = {tuple(kernel.loops_around(each)) for each in kernel.reductions}
    if places == {()}:
        grid = launch.grid_code
        return "tl.program_id(0)", code(grid.elements[0].value) if isinstance(grid, cst.Tuple) else f"{code(grid)}[0]"
    for each in row_loops(kernel):
        if places == {(each.loop,)} and (rows := launch.argument(each.rows)):
            name = code(each.loop.target)
            return kernel.unused_name("row_idx") if name == "_" else name, code(rows.value)
    return None


def _edits(project: Project, tiling: Tiling, row: str, rows: str) -> Edits:
    edits, launch, kernel = Edits(), tiling.launch, tiling.launch.kernel
    if project.is_free(kernel.path, _HELPER):
        first = next(each.function for each in project.kernels if each.path == kernel.path)
        edits.before(first, _HELPER_CODE)
    for loop in kernel.loops_around(kernel.reductions[0]):
        edits.replace(cst.ensure_type(loop, cst.For).target, row)
    sums = list(dict.fromkeys(kernel[each] for each in kernel.reductions))
    writing = {kernel.statement(each.call) for each in kernel.writes}
    for call in kernel.reductions:
        slot = row if len(sums) == 1 else f"{row} * {len(sums)} + {sums.index(kernel[call])}".removesuffix(" + 0")
        total = f"{_HELPER}({code(kernel.first_operand(call))}, sums_ptr, {slot}, STAGE, MAX_TILES)"
        if (statement := kernel.statement(call)) in writing:
            # The first pass skips that statement, but needs its sum.
            name = kernel.unused_name(f"total_{sums.index(kernel[call])}" if len(sums) > 1 else "total")
            edits.before(statement, f"{name} = {total}")
            total = name
        edits.replace(call, total)
    for statement in writing:
        edits.nest(statement, f"if {_WRITES}:")
    for block in {kernel.parent(statement) for statement in writing}:
        edits.change(cst.ensure_type(block, cst.IndentedBlock), _with_guards_joined)
    for parameter in ("sums_ptr=None", "STAGE: tl.constexpr = 0", "MAX_TILES: tl.constexpr = 1"):
        edits.add_parameter(kernel.function, parameter)

    tiles = tiling.prepare(edits, wider_than=16384, tile=2048)
    slots = rows if len(sums) == 1 else f"{operand(cst.parse_expression(rows))} * {len(sums)}"
    buffer = f"torch.empty(({slots}, max_tiles), dtype=torch.float32, device={launch.tensor}.device)"
    edits.before(
        launch.statement,
        f"n_tiles = {tiles}\n"
        "max_tiles = triton.next_power_of_2(n_tiles) if n_tiles > 1 else 1\n"
        f"tile_sums = {buffer} if n_tiles > 1 else None",
    )
    tiling.widen_grid(edits, "n_tiles")
    for passed in ("sums_ptr=tile_sums", "STAGE=stage", "MAX_TILES=max_tiles"):
        edits.add_argument(launch.call, passed)
    edits.nest(launch.statement, "for stage in (1, 2) if n_tiles > 1 else (0,):")
    return edits


def _with_guards_joined(block: cst.IndentedBlock) -> cst.IndentedBlock:
    body: list[cst.BaseStatement] = []
    for statement in block.body:
        pair = [each for each in (*body[-1:], statement) if isinstance(each, cst.If) and code(each.test) == _WRITES]
        if len(pair) == 2:
            moved = statements(pair[1])[0].with_changes(leading_lines=pair[1].leading_lines)
            body[-1] = pair[0].with_deep_changes(pair[0].body, body=[*statements(pair[0]), moved])
        else:
            body.append(statement)
    return block.with_changes(body=body)


RULE = Rule(
    name="two-passes",
    technique="two passes over column tiles",
    hypothesis="Reading the row twice in tiles moves fewer bytes than spilling it does.",
    answers=(Cause.SPILLS,),
    find=_find,
    frees=Kind.BLOCK,
    needs_spills=True,
)
