"""What the two processes say to each other."""

from liger_perf_workflows.lab.experiments import Cause, Errors
from liger_perf_workflows.record import Record


class Order(Record):
    """Run the case with this index."""

    index: int
    # Also make the checks that take runs of their own. Once is enough.
    closely: bool
    # Also say which places of the edit it reaches.
    probed: bool


class Fetch(Record):
    """Send these tensors of the last case, and forget it."""

    names: list[str]


class Habits(Record):
    """What a call did besides giving results. The variant may do none of it unless the original does."""

    # The outputs that take an upstream gradient. These have to be the very same.
    differentiable: set[str] = set()
    # Its inputs, and the results that it had handed out.
    overwritten: set[str] = set()
    overrun: set[str] = set()
    # Results that come out the same with every Triton launch skipped.
    without_triton: set[str] = set()
    # Inputs and outputs whose memory outlives the call.
    retained: set[str] = set()
    # Attributes of `ctx` that hold tensors.
    stashed: set[str] = set()
    unrepeatable: set[str] = set()
    streams: int = 0
    # In the interpreter: the passes that reach a row by a product of 32 bits.
    narrow_offsets: set[str] = set()
    # Whether a gradient can be differentiated in turn. A variant is free in this.
    has_a_graph: bool = False


class Outline(Record):
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.shape} {self.dtype}"


class Answer(Record):
    tensors: dict[str, Outline] = {}
    habits: Habits = Habits()
    # Of a whole commit only: how far each result that doesn't repeat is from its second run.
    spreads: dict[str, Errors] = {}
    # Each completes "it …".
    faults: list[str] = []
    # Why the op raised, if it did.
    cause: Cause | None = None
    # An exception that is not the variant's doing.
    crash: str = ""
    reached: list[int] = []
