"""Everything that a workflow can ask of a lab, each with the record that comes back."""

from typing import ClassVar, Generic, Literal, TypeVar

from liger_perf_workflows.cases import Case, RecordedCalls, ScriptCases
from liger_perf_workflows.machine import Machine
from liger_perf_workflows.measurement import Measurements, Reading, Traces, Work
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record

R = TypeVar("R", bound=Record)

# The global through which a sweep's source is told which settings to use.
TRIAL_VARIABLE = "_liger_perf_trial"
# A dry run's interpreter pretends to have this many multiprocessors, so that few rows fill the GPU.
INTERPRETED_MULTIPROCESSORS = 2
# How Triton's interpreter says that it lacks something, after that thing's name.
NOT_INTERPRETED = "not supported in interpreter mode"
# In the fault of a variant that the judge gave up waiting for.
NO_ANSWER = "did not answer"
# A dry run's gate leaves out tests whose sizes multiply to more than this, or that launch more programs.
INTERPRETED_TEST_SIZE = 32768
INTERPRETED_TEST_PROGRAMS = 128
# What a patch between two commits holds for a file that is gone.
REMOVED = "\0removed\n"


class Experiment(Record, Generic[R]):
    result: ClassVar[type[Record]]

    kernel: str
    # The version under test; none means the original.
    patch: Patch | None = None


class Identify(Experiment[Machine]):
    """Checks that CUDA works and that the checkout is what gets imported."""

    result = Machine


class RecordScript(Experiment[ScriptCases]):
    result = ScriptCases


class RecordTests(Experiment[RecordedCalls]):
    result = RecordedCalls


class Trace(Experiment[Traces]):
    result = Traces
    cases: list[Case]


class Counters(Record):
    # Percentages by Nsight Compute's metric name, for each Triton kernel.
    by_kernel: dict[str, dict[str, float]] = {}
    # The memory traffic and the floating-point operations outside tensor cores, for each kernel.
    work: dict[str, Work] = {}
    absent_because: str = ""


class ReadCounters(Experiment[Counters]):
    result = Counters
    cases: list[Case]


class Sanitized(Record):
    fault: str = ""
    absent_because: str = ""


class Sanitize(Experiment[Sanitized]):
    """Runs the cases under compute-sanitizer."""

    result = Sanitized
    cases: list[Case]


class SweepPlan(Record):
    case: Case
    trials: list[int]


class SweepReadings(Record):
    # For each plan, the trials that compiled and ran. Trial 0 is the original.
    plans: list[dict[int, Reading]]


class Sweep(Experiment[SweepReadings]):
    result = SweepReadings
    plans: list[SweepPlan]
    rounds: int = 7
    # Leaves out of the result the trials that spill badly, and more than trial 0.
    skip_spills: bool = False


class Measure(Experiment[Measurements]):
    result = Measurements
    cases: list[Case]
    rounds: int = 24
    # A slow op then gets fewer rounds. For when no verdict rests on the intervals.
    hurried: bool = False
    # Samples the host until its interval is narrow too, which can take seconds for each case.
    sure_of_host: bool = False
    peer: Literal["script", "definition"] | None = None
    # Times the peer under torch.compile too, which takes seconds for each shape.
    compiled_peer: bool = False
    # With `peer="definition"`: a lambda over the op's arguments, in place of the one in `exceptions.toml`.
    definition: str = ""


class Errors(Record):
    """Distances from the reference, relative to the reference's own size."""

    mean: float
    worst_row: float
    worst_element: float


class TensorCheck(Record):
    name: str
    elements: int
    # The gap between 1 and the next number of the tensor's dtype; 0 for integers.
    epsilon: float
    original: Errors
    variant: Errors


class CaseCheck(Record):
    case: Case
    tensors: list[TensorCheck] = []
    # What is wrong with the variant that no tolerance can excuse: an exception, a shape, an overwritten input.
    faults: list[str] = []
    # Of a whole commit only: faults that the order of a sum explains. They don't end the verification.
    lapses: list[str] = []
    original_failure: str = ""


class Evidence(Record):
    cases: list[CaseCheck]
    # The edited lines that can run, as `path:line`, and whether each did.
    edited_lines: dict[str, bool]
    # It stopped before a case for which judge and contender had too little memory side by side.
    crowded: bool = False


class Verify(Experiment[Evidence]):
    result = Evidence
    cases: list[Case]
    # The patch leads to another commit, which may rename arguments and do its work by any means.
    whole_commit: bool = False
    # Judge and contender take turns on every case, as on a huge one, and each gives its spare memory back.
    in_turns: bool = False


class ProviderResults(Record):
    case: Case
    # Those that agree with Liger's Triton kernel, which is one of them.
    right: list[str] = []
    # Empty in a dry run.
    readings: dict[str, Reading] = {}
    # Why a provider has no reading, or has one without having been checked.
    remarks: dict[str, str] = {}


class Providers(Record):
    cases: list[ProviderResults]


class CompareProviders(Experiment[Providers]):
    """Checks, then times, PyTorch, torch.compile and each of Liger's backends."""

    result = Providers
    cases: list[Case]
    peer: Literal["script", "definition"] | None
    rounds: int = 16


class ScriptRun(Record):
    csv: str


class RunScript(Experiment[ScriptRun]):
    result = ScriptRun
    model: str | None = None


class ScriptPlots(Record):
    base64_by_name: dict[str, str]


class PlotScript(Experiment[ScriptPlots]):
    """Draws rows of the script's CSV with the checkout's own visualizer."""

    result = ScriptPlots
    csv: str


class GateRun(Record):
    passed: list[str]
    # The last line of each failure, by test id.
    failed: dict[str, str]
    skipped: int
    expected_failures: int


class RunTests(Experiment[GateRun]):
    result = GateRun
    # Other kernels whose test files run too.
    dependents: list[str] = []
    only: list[str] = []
