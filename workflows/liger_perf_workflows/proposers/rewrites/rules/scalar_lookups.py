"""A table that is indexed by `column // length` is read once for a tile, where the tile lies within one segment."""

from collections.abc import Iterator
from itertools import takewhile

import libcst as cst

from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits, leading_lines, parse
from liger_perf_workflows.source.layout import TileLoop, tile_loops
from liger_perf_workflows.source.op_files import KernelCall, Project
from liger_perf_workflows.source.syntax import assignment, code, find, mentioned, operand, statements
from liger_perf_workflows.source.triton_kernel import LOAD, Kernel
from liger_perf_workflows.source.values import Value

_FLAG = "BLOCK_IN_ONE_SEGMENT"
_SIGNS = {"Add": "+", "Subtract": "-", "Multiply": "*", "FloorDivide": "//"}


def _find(project: Project) -> Iterator[Rewrite]:
    for launch in project.sole_launches():
        rewrites = (_rewrite(launch, tiles) for tiles in tile_loops(launch.kernel))
        if _FLAG not in mentioned(launch.kernel.function) and (found := next(filter(None, rewrites), None)):
            yield found


def _rewrite(launch: KernelCall, tiles: TileLoop) -> Rewrite | None:
    kernel, body = launch.kernel, statements(tiles.loop)
    divisions = (
        each
        for each in find(tiles.loop, cst.BinaryOperation)
        if kernel[each].op == "FloorDivide" and tiles.is_columns(kernel[each.left].operands("Add"))
    )
    if (division := next(divisions, None)) is None or kernel.statement(division) not in body:
        return None
    segment, block = kernel[division], launch.argument(tiles.block.text)
    rest = body[body.index(kernel.statement(division)) :]
    run = list(takewhile(lambda each: _is_lookup(kernel, each, segment, tiles), rest))
    lookups = [each for each in kernel.loads if kernel.statement(each.call) in run]
    length = _on_host(launch, kernel[division.right])
    # Lanes past the row's end now hold the table's value too, so they must go nowhere.
    escapes = any(segment in kernel[each].parts for each in kernel.reductions) or any(
        segment in kernel[each.call].parts and (segment in each.address.parts or not tiles.is_mask(each.mask))
        for each in kernel.writes
    )
    is_tile_local = all(tiles.loop in kernel.around(each) for each in _readers(kernel, segment))
    if not lookups or not length or not block or escapes or not is_tile_local:
        return None

    scalar = Edits()
    scalar.replace(division.left, tiles.start_code)
    for each in lookups:
        scalar.replace(each.call, f"tl.load({code(each.call.args[0].value)})")
    (choice,) = parse(f"if {_FLAG}:\n    # One scalar load serves every lane.\n    pass\nelse:\n    pass")
    assert isinstance(choice, cst.If) and choice.orelse
    fast = [scalar.made_in(each).with_changes(leading_lines=()) for each in run]
    fast[0] = fast[0].with_changes(leading_lines=leading_lines(statements(choice)[0]))
    general = cst.IndentedBlock([run[0].with_changes(leading_lines=()), *run[1:]])
    choice = choice.with_changes(
        leading_lines=leading_lines(run[0]), body=cst.IndentedBlock(fast), orelse=cst.Else(general)
    )
    edits = Edits()
    edits.before(run[0], [choice])
    for statement in run:
        edits.remove(statement)
    edits.add_parameter(kernel.function, f"{_FLAG}: tl.constexpr = False")
    edits.add_argument(launch.call, f"{_FLAG}={length} % {operand(block.value)} == 0")
    if isinstance(block.value, cst.Name):
        name = block.value.value
        edits.suggest(launch.statement, f"if {launch.on_nvidia()} and {length} % 1024 == 0:\n    {name} = 1024")
    return Rewrite(kernel.name, edits)


def _is_lookup(kernel: Kernel, statement: cst.BaseStatement, segment: Value, tiles: TileLoop) -> bool:
    """An assignment that would be a scalar if the segment's number were."""

    def follows(value: Value) -> bool:
        if value is segment or not value.is_block:
            return True
        if value.op == LOAD:
            return tiles.is_mask(value.given(1, "mask")) and value.args[0].is_block and follows(value.args[0])
        return (
            bool(value.args) and value.op not in ("tl.arange", "tl.zeros", "tl.full") and all(map(follows, value.args))
        )

    made = assignment(statement)
    return made is not None and segment in kernel[made[1]].parts and follows(kernel[made[1]])


def _readers(kernel: Kernel, segment: Value) -> list[cst.Name]:
    return [each for each in find(kernel.function, cst.Name) if each in kernel.values and segment in kernel[each].parts]


def _on_host(launch: KernelCall, value: Value) -> str | None:
    """Integer arithmetic on the kernel's parameters, in terms of the launch's arguments."""
    if value.op == "literal":
        return value.text
    if value.op == "parameter":
        passed = launch.argument(value.text)
        return operand(passed.value) if passed else None
    sides = [_on_host(launch, each) for each in value.args]
    return f"({sides[0]} {_SIGNS[value.op]} {sides[1]})" if value.op in _SIGNS and all(sides) else None


RULE = Rule(
    name="scalar-lookups",
    technique="scalar table look-ups",
    hypothesis="A division and a gather for each element cost more than the row's own traffic, and a tile needs one.",
    answers=(Cause.SPILLS, Cause.REGISTERS),
    find=_find,
)
