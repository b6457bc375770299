"""Everything that a workflow can ask of a lab, each with the record that comes back."""

from enum import StrEnum
from typing import ClassVar, Generic, TypeVar

from liger_perf_workflows.cases.case import Case, RecordedCalls, ScriptCases
from liger_perf_workflows.cases.definition import PytorchVersion
from liger_perf_workflows.coverage.places import Place
from liger_perf_workflows.lab.host_choices import Choices
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.readings import Measurements, Reading, Traces, Traffic
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record

R = TypeVar("R", bound=Record)

# The global through which a sweep's source is told which settings to use.
TRIAL_VARIABLE = "_liger_perf_trial"
# The function through which a traced source hands over each of the host's choices, and gets the value to use.
CHOICE_FUNCTION = "_liger_perf_choice"
# A dry run's interpreter pretends to have this many multiprocessors, so that few rows fill the GPU.
INTERPRETED_MULTIPROCESSORS = 2
# Of one launch. The interpreter takes about a minute for so many.
MOST_PROGRAMS_INTERPRETED = 4200
# A dry run's gate leaves out tests whose sizes multiply to more than this, or that launch more programs.
INTERPRETED_TEST_SIZE = 32768
INTERPRETED_TEST_PROGRAMS = 128


class Experiment(Record, Generic[R]):
    """A new one is a subclass here, and a function that `child/main.py` lists."""

    result: ClassVar[type[Record]]
    # Whether a result is kept for the same checkout and machine.
    is_cached: ClassVar[bool] = False
    # Whether a dry run executes its launches, in Triton's interpreter. Otherwise they are compiled and skipped.
    is_interpreted: ClassVar[bool] = False
    # Whether it runs on a simulated GPU even where there is a real one.
    is_always_simulated: ClassVar[bool] = False
    # Whether the patch runs in a second process, which never sees the first one's results.
    keeps_the_patch_apart: ClassVar[bool] = False
    reads_counters: ClassVar[bool] = False
    # A runner's settings: the one that limits its time, and one that turns it off. Its result then says so.
    time_limit: ClassVar[str] = "experiment_seconds"
    switch: ClassVar[str | None] = None
    # The checkout's large folders that it needs. A scratch copy leaves them out until then.
    large_folders: ClassVar[tuple[str, ...]] = ()
    # Slow imports of installed libraries, which all such experiments can share.
    preloads: ClassVar[tuple[str, ...]] = ()

    # The version under test; none means the original.
    patch: Patch | None = None


class OpExperiment(Experiment[R], Generic[R]):
    kernel: str


class Baseline(StrEnum):
    """What a version is compared with."""

    ORIGINAL = "original"
    # The op's PyTorch version, on the cases that it knows. The checkout then needn't have the op.
    PYTORCH = "pytorch"
    # The same, where the op is made from it, and so is held to it on every kind of case.
    DEFINITION = "definition"


class Identify(Experiment[Machine]):
    """Checks that CUDA works and that the checkout is what gets imported."""

    result = Machine
    kernel: str | None = None


class RecordScript(OpExperiment[ScriptCases]):
    result = ScriptCases
    is_cached = True


class RecordTests(OpExperiment[RecordedCalls]):
    result = RecordedCalls
    is_cached = True
    # After the first, each is read only while some op has no call.
    files: list[str]
    # In a wrapper or a backend: its functions and classes to look for.
    ops: list[str] | None = None


class Trace(OpExperiment[Traces]):
    result = Traces
    cases: list[Case]


class Counters(Record):
    # Percentages by Nsight Compute's metric name, for each Triton kernel.
    by_kernel: dict[str, dict[str, float]] = {}
    # The memory traffic and the floating-point operations outside tensor cores, for each kernel.
    work: dict[str, Traffic] = {}
    absent_because: str = ""


class ReadCounters(OpExperiment[Counters]):
    result = Counters
    reads_counters = True
    switch = "nsight"
    cases: list[Case]


class Sanitized(Record):
    fault: str = ""
    absent_because: str = ""


class Sanitize(OpExperiment[Sanitized]):
    """Runs the cases under compute-sanitizer."""

    result = Sanitized
    switch = "sanitizer"
    cases: list[Case]


class SweepPlan(Record):
    case: Case
    trials: list[int]


class SweepReadings(Record):
    # For each plan, the trials that compiled and ran. Trial 0 is the original.
    plans: list[dict[int, Reading]]


class Sweep(OpExperiment[SweepReadings]):
    result = SweepReadings
    plans: list[SweepPlan]
    # With none, only launches and memory are read.
    rounds: int = 7
    # Leaves out of the result the trials that spill badly, and more than trial 0.
    skip_spills: bool = False


class TraceChoices(OpExperiment[Choices]):
    """Runs the host's code with its launches skipped. The patch calls `CHOICE_FUNCTION`."""

    result = Choices
    # A choice that is doubled may make an index stray, which would cost a real GPU its context.
    is_always_simulated = True
    cases: list[Case]


class Measure(OpExperiment[Measurements]):
    result = Measurements
    cases: list[Case]
    rounds: int = 24
    # Those of the cases at which a slow op gets fewer rounds, since no verdict rests on their intervals.
    hurried: list[Case] = []
    # Samples the host until its interval is narrow too, which can take seconds for each case.
    sure_of_host: bool = False
    baseline: Baseline = Baseline.ORIGINAL
    # With it, PyTorch is timed beside them.
    pytorch: PytorchVersion | None = None
    # And under torch.compile too, which takes seconds for each shape.
    compiled_pytorch: bool = False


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


class Cause(StrEnum):
    """Why a version gave no results, where that decides what happens next."""

    OUT_OF_MEMORY = "out of memory"
    # It uses something that a dry run lacks: in Triton's interpreter, or among PyTorch's kernels for a CPU.
    NOT_INTERPRETED = "not interpreted"
    STRAY_ACCESS = "stray access"
    GPU_LOST = "GPU lost"
    # By a `raise` or an `assert` of Liger's own.
    REFUSED = "refused"
    RAISED = "raised"
    SILENT = "silent"


class Difference(Record):
    """Between two commits, on one case."""

    # The name of an output or a gradient, or else of what differs about the whole call.
    subject: str
    text: str
    # It is about how far the result is from its reference.
    is_a_distance: bool = False


class CaseCheck(Record):
    case: Case
    tensors: list[TensorCheck] = []
    # What is wrong with the variant that no tolerance can excuse: an exception, a shape, an overwritten input.
    faults: list[str] = []
    # Why the variant, or else the original, gave no results.
    cause: Cause | None = None
    # What this machine can't decide.
    doubts: list[str] = []
    # Of a whole commit only, and none ends the verification: faults that rounding explains, results that differ
    # because the base is wrong, and those that differ with nothing to say which is right.
    lapses: list[Difference] = []
    fixes: list[Difference] = []
    changes: list[Difference] = []
    # Changes of values in a case of 16 bits.
    drifts: list[Difference] = []
    original_failure: str = ""
    # Why some of the original's results are garbage, so that only the others were compared.
    partial_failure: str = ""
    # The numbers of the edit's places that ran.
    reached: list[int] = []


class Evidence(Record):
    cases: list[CaseCheck]
    # It stopped before a case for which the two processes had too little memory side by side.
    crowded: bool = False


class Verify(OpExperiment[Evidence]):
    result = Evidence
    is_interpreted = keeps_the_patch_apart = True
    cases: list[Case]
    # Those of the patch's places that no case has reached yet, by their numbers.
    places: dict[int, Place] = {}
    # The patch leads to another commit, which may rename arguments, do its work by any means, and mean to change it.
    whole_commit: bool = False
    baseline: Baseline = Baseline.ORIGINAL
    # Where a whole commit's results differ from the original's, it decides.
    pytorch: PytorchVersion = PytorchVersion()
    # On the first plain case, it also makes the checks that take runs of their own.
    closely: bool = True
    # The two processes take turns on every case, as on a huge one, and each gives its spare memory back.
    in_turns: bool = False


class Preview(Record):
    # The places outside Triton kernels that a case reaches.
    reached: list[int]
    # For each kernel that it launches, the values of its constants and the dtypes of its tensors.
    launched: dict[str, list[str]]
    programs: int


class Previews(Record):
    # None for a case that raises.
    cases: list[Preview | None]


class PreviewCases(OpExperiment[Previews]):
    """Runs the cases with their launches skipped, to see which are worth running."""

    result = Previews
    cases: list[Case]
    places: dict[int, Place]


class Step(Record):
    """One launch of a call: of a Triton kernel, or of one of PyTorch's."""

    name: str
    # Of the tensors that it is given and gives.
    bytes: int
    # For a Triton kernel: the same for launches that run the same instructions on the same grid.
    code: str = ""


class Build(Record):
    """One case on one target."""

    target: str
    label: str
    original: list[Step] = []
    variant: list[Step] = []
    # Why the variant can't launch there, where the original can.
    fault: str = ""


class Builds(Record):
    builds: list[Build]


class BuildFor(OpExperiment[Builds]):
    """Runs the host's code of both versions as on other GPUs, and compiles what they launch. It needs no GPU."""

    result = Builds
    is_always_simulated = True
    cases_by_target: dict[str, list[Case]]
    # Without it, the original is compiled only where the variant fails, and `Step.code` says nothing.
    compare_code: bool = False
    # The op has no original, so any failure is its own.
    is_new: bool = False


class ImportFailure(Record):
    module: str
    # The module's, or that of one of the names which it exports.
    name: str
    cause: str
    # What is missing is no part of Liger.
    lacks_a_library: bool
    # The code itself raised `ImportError`, as it does after looking for a library in vain.
    is_declined: bool


class Imports(Record):
    failures: list[ImportFailure]
    # By module: the public names that come from Liger's own code.
    offered: dict[str, list[str]] = {}
    reached: list[int]


class ImportModules(Experiment[Imports]):
    result = Imports
    modules: list[str]
    places: dict[int, Place] = {}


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


class CompareProviders(OpExperiment[Providers]):
    """Checks, then times, PyTorch, torch.compile and each of Liger's backends."""

    result = Providers
    is_interpreted = True
    cases: list[Case]
    pytorch: PytorchVersion | None
    rounds: int = 16


class ScriptRun(Record):
    csv: str


class RunScript(OpExperiment[ScriptRun]):
    result = ScriptRun
    model: str | None = None


class ScriptPlots(Record):
    base64_by_name: dict[str, str]


class PlotScript(OpExperiment[ScriptPlots]):
    """Draws rows of the script's CSV with the checkout's own visualizer."""

    result = ScriptPlots
    csv: str


class GateRun(Record):
    passed: list[str]
    # The last line of each failure, by test id.
    failed: dict[str, str]
    skipped: int
    expected_failures: int
    # Those of the failures that ran out of memory.
    starved: list[str] = []
    # The numbers of the places that ran in a test that passed.
    reached: list[int] = []


class RunTests(Experiment[GateRun]):
    result = GateRun
    is_interpreted = True
    time_limit = "gate_seconds"
    # Files, or single tests.
    tests: list[str]
    # One after another, with the GPU to themselves.
    alone: bool = False
    # With these, it stops once all have run.
    places: dict[int, Place] = {}
