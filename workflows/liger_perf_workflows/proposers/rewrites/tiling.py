"""What the rules that cut a row into column tiles have in common: a second grid axis, and a block that may shrink."""

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.flow import Flow
from liger_perf_workflows.source.layout import WholeRow, whole_row
from liger_perf_workflows.source.op_files import KernelCall, Project
from liger_perf_workflows.source.syntax import argument, code, find, operand
from liger_perf_workflows.source.values import literal


@dataclass(frozen=True)
class Tiling:
    launch: KernelCall
    row: WholeRow
    block: cst.BaseExpression
    width: cst.BaseExpression

    def prepare(self, edits: Edits, wider_than: int, tile: int) -> str:
        """Gives each program one tile, and returns the host's expression for the number of tiles.

        The block stays as wide as the row until a sweep, or the suggestion, makes it narrower.
        """
        launch, host, name = self.launch, self.launch.host, code(self.block)
        columns = f"tl.program_id(1) * {self.row.block} + {code(self.row.arange)}"
        is_alone = isinstance(launch.kernel.parent(self.row.arange), cst.Assign)
        edits.replace(self.row.arange, columns if is_alone else f"({columns})")
        reads = [each for each in find(host.function, cst.Name) if each.value == name and each in host.values]
        if len(reads) > 1 or not _is_local(host, self.block):
            # Others rely on it to span the row.
            name = host.unused_name("TILE_SIZE")
            edits.before(launch.statement, f"\n{name} = {operand(self.block)}")
            edits.replace(self.block, name)
        warps = argument(launch.call, None, "num_warps")
        is_own = warps and _is_local(host, warps.value) and len(host.reads(host[warps.value])) == 1
        edits.suggest(
            launch.statement,
            f"if {launch.on_nvidia()} and {code(self.width)} > {wider_than}:\n"
            "    # A block as wide as the row needs too many registers here.\n"
            + (f"    {name}, {code(warps.value)} = {tile}, 8" if warps and is_own else f"    {name} = {2 * tile}"),
        )
        # `triton.cdiv` would cost each call microseconds of the host's time.
        return f"({operand(self.width)} + {name} - 1) // {name}"

    def widen_grid(self, edits: Edits, tiles: str) -> None:
        grid = self.launch.grid_code
        first = code(grid.elements[0].value) if isinstance(grid, cst.Tuple) else f"*{code(grid)}"
        edits.replace(grid, f"({first}, {tiles})")


def _is_local(host: Flow, argument: cst.BaseExpression) -> bool:
    """Only such a name can be assigned in a branch."""
    return isinstance(argument, cst.Name) and host[argument].op != "global"


def tilings(project: Project) -> Iterator[Tiling]:
    for launch in project.sole_launches():
        kernel = launch.kernel
        if (row := whole_row(kernel)) is None or len(launch.grid) != 1:
            continue
        one_axis = all(kernel[each].args == (literal(0),) for each in kernel.calls("tl.program_id", "tl.num_programs"))
        # Each tile would repeat it.
        adds_scalars = any(each.op != "tl.store" and not each.address.is_block for each in kernel.writes)
        block, width = launch.argument(row.block), launch.argument(row.width)
        if one_axis and not adds_scalars and block and width:
            yield Tiling(launch, row, block.value, width.value)
