"""What judge and contender say to each other."""

from liger_perf_workflows.experiments import Errors
from liger_perf_workflows.record import Record


class Order(Record):
    """Run the case with this index."""

    index: int
    # Also make the checks that take runs of their own. Once is enough.
    closely: bool


class Fetch(Record):
    """Send these tensors of the last case, and forget it."""

    names: list[str]


class Habits(Record):
    """What a call did besides giving results. The variant may do none of it unless the original does."""

    # The outputs that take an upstream gradient. These have to be the very same.
    differentiable: set[str] = set()
    overwritten: set[str] = set()
    overrun: set[str] = set()
    # Results that come out the same with every Triton launch skipped.
    without_triton: set[str] = set()
    unrepeatable: set[str] = set()
    streams: int = 0
    # A second backward through a retained graph gives other gradients than the first.
    spoils_graph: bool = False


class Answer(Record):
    # Each result's shape and dtype, in words.
    tensors: dict[str, str] = {}
    habits: Habits = Habits()
    # Of a whole commit only: how far each result that doesn't repeat is from its second run.
    spreads: dict[str, Errors] = {}
    # Each completes "it …".
    faults: list[str] = []
    edited_lines: dict[str, bool] = {}
