"""Raw readings, as a child process hands them over. Statistics are drawn from them elsewhere."""

from statistics import median

from pydantic import Field

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.machine import Ceilings
from liger_perf_workflows.record import Record
from liger_perf_workflows.request import Pass

# In a dry run's count, this many spilled bytes a thread weigh as much as a launch's tensors.
_SPILL_WEIGHT_BYTES = 64
# And a launch weighs as much as this many bytes, which an H100 moves in a microsecond or two.
_LAUNCH_WEIGHT_BYTES = 2**22
_BEYOND_WAITING = 1.2
# Of one call at every shape.
_SLOW_US = 150_000
OWN_TENSORS = "its own"


class Launch(Record):
    """One Triton launch: where it is made, with what settings, and what the compiler made of it."""

    name: str
    in_pass: Pass
    path: str
    line: int
    grid: tuple[int, ...]
    num_warps: int
    num_stages: int
    constants: dict[str, int]
    # The launching function's integer and tensor variables.
    integers: dict[str, int]
    tensors: list[str]
    registers: int
    spill_bytes: int
    # The share of the GPU's warp slots in use, given both the resources and the number of programs.
    occupancy: float
    # The same, were there programs enough.
    possible_occupancy: float
    # Of its arguments.
    tensor_bytes: int = 0

    @property
    def blocks(self) -> dict[str, int]:
        """The constants that are named as a block's size."""
        return {name: value for name, value in self.constants.items() if "BLOCK" in name.upper()}


class Product(Record):
    """PyTorch's matrix products of one size, in one pass."""

    in_pass: Pass
    # An m×k matrix by a k×n one. Empty for a convolution or an attention.
    sides: tuple[int, ...]
    count: int
    # Of each.
    operations: int
    bytes_moved: int
    # The op's argument that is the larger matrix of each, by its place.
    reads: int | None = None


class HostWork(Record):
    """What a call asks of PyTorch."""

    products: list[Product] = []
    # Of PyTorch's own kernels, products included.
    launches: int = 0
    allocations: int = 0
    synchronizations: int = 0
    # By pass: those launches, and the bytes of the tensors that they take and give.
    launches_in: dict[Pass, int] = {}
    bytes_in: dict[Pass, int] = {}


class Activity(Record):
    """GPU time under one kernel name, PyTorch's own kernels included."""

    name: str
    in_pass: Pass
    us: float


class Reading(Record):
    """One version on one case. Sample `i` of every version comes from the same shuffled round."""

    forward_us: list[float] = []
    backward_us: list[float] = []
    host_us: list[float] = []
    peak_bytes: int
    # From forward to backward: by the input or output that holds them, and `OWN_TENSORS` for all others.
    kept_bytes: dict[str, int] = {}
    launches: list[Launch] = []
    host_work: HostWork = HostWork()
    activities: list[Activity] = []
    # Why the GPU lowered its clocks while this was timed.
    throttled: list[str] = []

    @property
    def timed(self) -> bool:
        return bool(self.forward_us)

    def bytes_moved(self, which: Pass = Pass.FULL) -> int:
        """If each launch passes once over each of its tensors."""
        own = sum(each.tensor_bytes for each in self.launches if which in (Pass.FULL, each.in_pass))
        return own + _sum_in(self.host_work.bytes_in, which)

    @property
    def spill_bytes(self) -> int:
        """A kernel counts once, however often it is launched."""
        return sum(spilled for *_, spilled in {(each.name, each.in_pass, each.spill_bytes) for each in self.launches})

    def costs(self, which: Pass) -> list[float]:
        """GPU microseconds; in a dry run, one count of bytes, launches and spills.

        Occupancy is no part of it: the settings with the most are often the slower ones.
        """
        if not self.timed:
            launches = [each for each in self.launches if which in (Pass.FULL, each.in_pass)]
            spills = sum(each.tensor_bytes * each.spill_bytes / _SPILL_WEIGHT_BYTES for each in launches)
            starts = _LAUNCH_WEIGHT_BYTES * (len(launches) + _sum_in(self.host_work.launches_in, which))
            return [self.bytes_moved(which) + spills + starts]
        if which is Pass.FULL:
            return [forward + backward for forward, backward in zip(self.forward_us, self.backward_us, strict=True)]
        return self.forward_us if which is Pass.FORWARD else self.backward_us

    def cost(self, which: Pass) -> float:
        return median(self.costs(which))

    @property
    def host_cost(self) -> float:
        return median(self.host_us)

    @property
    def launch_count(self) -> int:
        return len(self.launches) + self.host_work.launches

    @property
    def is_host_bound(self) -> bool:
        # An op that waits for the GPU keeps the host for the GPU's time too.
        margin = _BEYOND_WAITING if self.host_work.synchronizations else 1
        return bool(self.host_us) and self.host_cost > margin * self.cost(Pass.FULL)

    def call_us(self) -> list[float]:
        """What a caller waits for: the slower of the host and the GPU."""
        gpu_us = self.cost(Pass.FULL)
        return [max(host, gpu_us) for host in self.host_us]


def _sum_in(by_pass: dict[Pass, int], which: Pass) -> int:
    return sum(its for each, its in by_pass.items() if which in (Pass.FULL, each))


class Traffic(Record):
    """The least that a pass has to do."""

    bytes_moved: int
    operations: int
    # The part of the bytes that no version can avoid, whatever it saves for backward.
    unavoidable_bytes: int = 0


class CaseTrace(Record):
    case: Case
    reading: Reading
    work: dict[Pass, Traffic]


class Traces(Record):
    cases: list[CaseTrace]
    ceilings: Ceilings | None
    # Why the original can't run a case, by the case's label.
    failures: dict[str, str] = {}
    # The one of them that cost the process its GPU, so that nothing was traced.
    fatal: Case | None = None

    @property
    def is_slow(self) -> bool:
        """So that a hundred settings, or Liger's script, would take minutes."""
        return sum(each.reading.cost(Pass.FULL) for each in self.cases if each.reading.timed) > _SLOW_US

    def of(self, case: Case) -> CaseTrace:
        return next(trace for trace in self.cases if trace.case.identity == case.identity)

    def limit_us(self, case: Case, which: Pass) -> float | None:
        if self.ceilings is None:
            return None
        return sum(
            max(work.bytes_moved / self.ceilings.bytes_per_us, work.operations / self.ceilings.operations_per_us)
            for each, work in self.of(case).work.items()
            if which in (Pass.FULL, each)
        )

    def share_of_limit(self, case: Case, reading: Reading, which: Pass) -> float | None:
        limit = self.limit_us(case, which)
        return limit / reading.cost(which) if limit and reading.cost(which) else None


class Measurement(Record):
    case: Case
    original: Reading
    # The original again, timed as if it were a variant: what it gains or loses is bias.
    control: Reading
    variant: Reading
    pytorch: Reading | None = Field(default=None, alias="peer")
    # PyTorch's version under torch.compile.
    compiled: Reading | None = None
    # Why either is missing, if it was asked for.
    pytorch_failure: str = Field(default="", alias="peer_failure")

    @property
    def extra_kept_bytes(self) -> int:
        """What the variant adds to each layer of a model, at worst.

        An input or output that it no longer keeps saves nothing, since a neighbouring op may keep it too.
        """
        before, after = self.original.kept_bytes, self.variant.kept_bytes
        added = sum(size for name, size in after.items() if name == OWN_TENSORS or name not in before)
        return max(added - before.get(OWN_TENSORS, 0), 0)


class Measurements(Record):
    cases: list[Measurement]
