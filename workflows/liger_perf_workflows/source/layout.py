"""How a kernel's programs share out the rows and the columns."""

from dataclasses import dataclass

import libcst as cst

from liger_perf_workflows.source.syntax import find
from liger_perf_workflows.source.triton_kernel import RANGES, Kernel
from liger_perf_workflows.source.values import Value, literal, parameter, program_id, value


@dataclass(frozen=True)
class WholeRow:
    """One block spans the row: `tl.arange(0, block)`, masked by `< width`. Both are parameters."""

    arange: cst.Call
    block: str
    width: str


@dataclass(frozen=True)
class TileLoop:
    """`for start in range(0, width, block)`, or `for i in range(tl.cdiv(width, block))` with a start of `i * block`."""

    loop: cst.For
    start: Value
    block: Value
    width: Value

    def is_columns(self, terms: list[Value]) -> bool:
        return len(terms) == 2 and set(terms) == {self.start, value("tl.arange", literal(0), self.block)}

    def is_mask(self, mask: Value | None) -> bool:
        match mask:
            case Value("LessThan", (columns, width)):
                return width is self.width and self.is_columns(columns.operands("Add"))
        return False


@dataclass(frozen=True)
class RowLoop:
    """A loop whose variable takes each row below the parameter `rows` in one program only."""

    loop: cst.For
    row: Value
    rows: str
    # The parameter that gives each program's number of rows; none where the programs take turns.
    share: str | None
    # The parameter that the programs take turns by, where it isn't their number itself.
    step: str | None = None


def whole_row(kernel: Kernel) -> WholeRow | None:
    """Only where each lane reads and writes its own column, so that the row can be cut anywhere."""
    aranges = kernel.calls("tl.arange")
    if len(aranges) != 1 or not kernel.is_plain or not kernel.rereads_only_in_place():
        return None
    columns = kernel[aranges[0]]
    blocks = [each for each in kernel.accesses if each.address.is_block]
    match columns.args, list({each.mask for each in blocks}):
        case (Value(text="0"), Value("parameter") as block), [Value("LessThan", (masked, Value("parameter") as width))]:
            own_column = all([term for term in each.offsets if term.is_block] == [columns] for each in blocks)
            shaping = {*aranges, *kernel.calls("tl.zeros", "tl.full")}
            only_shapes = all(shaping.intersection(kernel.around(each)) for each in kernel.reads(block))
            if masked.bare is columns and own_column and only_shapes:
                return WholeRow(aranges[0], block.text, width.text)
    return None


def tile_loops(kernel: Kernel) -> list[TileLoop]:
    found = []
    for loop, bounds in _ranges(kernel):
        match bounds:
            case [Value("literal", text="0"), width, Value("parameter") as block] if block.text in kernel.constants:
                found.append(TileLoop(loop, value("index", kernel[loop.iter]), block, width))
            case [Value("tl.cdiv", (width, block))] | [Value("literal", text="0"), Value("tl.cdiv", (width, block))]:
                counter, used = value("index", kernel[loop.iter]), set(kernel.values.values())
                starts = [value("Multiply", counter, block), value("Multiply", block, counter)]
                if block.op == "parameter" and block.text in kernel.constants:
                    found += [TileLoop(loop, each, block, width) for each in starts if each in used][:1]
    return found


def row_loops(kernel: Kernel) -> list[RowLoop]:
    found, program = [], program_id(0)
    for loop, bounds in _ranges(kernel):
        row = value("index", kernel[loop.iter])
        match bounds:
            case [first, Value("parameter", text=rows), step]:
                if first.bare is program and step.bare is value("tl.num_programs", literal(0)):
                    found.append(RowLoop(loop, row, rows, None))
                elif first.bare is program and step.op == "parameter":
                    found.append(RowLoop(loop, row, rows, None, step.text))
            case [
                first,
                Value(
                    "min" | "tl.minimum", (last, Value("parameter", text=rows)) | (Value("parameter", text=rows), last)
                ),
            ]:
                share = scaled_by(first, program)
                if share and _is_next_start(last, first, parameter(share)):
                    found.append(RowLoop(loop, row, rows, share))
    return found


def scaled_by(term: Value, index: Value) -> str | None:
    """The parameter `p` of a term `index * p`."""
    factors = term.operands("Multiply")
    others = [each for each in factors if each is not index]
    return others[0].text if len(factors) == 2 and [each.op for each in others] == ["parameter"] else None


def _is_next_start(last: Value, first: Value, share: Value) -> bool:
    if last.operands("Add") in ([first.bare, share], [share, first.bare]):
        return True
    counts = [each.operands("Add") for each in last.operands("Multiply")]
    return len(counts) == 2 and [share] in counts and [program_id(0), literal(1)] in counts


def _ranges(kernel: Kernel) -> list[tuple[cst.For, list[Value]]]:
    loops = [loop for loop in find(kernel.function, cst.For) if kernel[loop.iter].op in RANGES]
    return [(loop, [each for each in kernel[loop.iter].args if each.op != "keyword"]) for loop in loops]
