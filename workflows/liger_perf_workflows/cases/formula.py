"""An op's forward and backward as arithmetic on a matrix of rows. The generator turns it into Triton."""

from enum import StrEnum

from liger_perf_workflows.record import Record


class Kind(StrEnum):
    """What a value varies along."""

    TILE = "an element of each row and column"
    ROW = "one for each row"
    COLUMN = "one for each column"
    SCALAR = "a single number"


# Nodes that aren't arithmetic on each element.
LOAD, NUMBER, COLUMN_INDEX = "load", "number", "column_index"
ALONG_A_ROW = ("row_sum", "row_max", "row_min")
# Sums across the rows: of a tile for each column, of all its elements, and of a value that each row has one of.
ACROSS_ROWS = ("column_total", "total", "row_total")
# Of a row that is split.
MOST_PARTS = 4


class Node(Record):
    op: str
    # Earlier nodes, by their place.
    args: tuple[int, ...] = ()
    # The tensor that is loaded. For a number: Python over the op's numbers, `n_rows` and `n_cols`.
    text: str = ""
    # Of a tensor whose rows are split.
    part: int = 0
    # What the op's source calls it.
    name: str = ""
    gradient_of: int | None = None


class Port(Record):
    """A tensor that goes in or comes out."""

    name: str
    kind: Kind
    # One for each part of a row.
    nodes: tuple[int, ...]
    is_float: bool = True
    # Of an input: it was traced with no gradient, as a buffer is.
    is_frozen: bool = False
    # Of a result, or of an input with a value for each row: Python over the first input's `shape`.
    shape: str = ""
    # Of a result: the inputs whose dtypes it is promoted from. None: fp32.
    dtype_of: tuple[str, ...] = ()

    @property
    def width(self) -> str:
        """Python for the length of its rows."""
        return "n_cols" if len(self.nodes) == 1 else f"{len(self.nodes)} * n_cols"


class Formula(Record):
    nodes: list[Node]
    inputs: list[Port]
    outputs: list[Port]
    # One for each output that has a gradient, named after it.
    upstream: list[Port]
    # Each is named after its input.
    gradients: list[Port]
    # Whether the parts of a split row take turns. Otherwise they follow each other.
    interleaved: bool = False

    def reached_from(self, roots: list[int], stop_at: tuple[str, ...] = ()) -> list[int]:
        """In order, roots included."""
        found = set(roots)
        for index in range(max(roots, default=-1), -1, -1):
            if index in found and self.nodes[index].op not in stop_at:
                found.update(self.nodes[index].args)
        return sorted(found)
