"""What a workflow can ask of a lab about a whole model, each with the record that comes back."""

from typing import Any, Generic

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.cases.model import Config, Model, Training, Trial
from liger_perf_workflows.cases.model_parts import Gap, Part
from liger_perf_workflows.coverage.places import Place
from liger_perf_workflows.lab.experiments import Experiment, R, RunTests
from liger_perf_workflows.record import Record

# A tensor's elements, with seeded signs, summed into a few buckets. Two sketches are as far apart as their tensors.
Sketch = list[float]


class ModelExperiment(Experiment[R], Generic[R]):
    is_interpreted = True
    preloads = ("transformers.modeling_utils", "transformers.modeling_layers", "transformers.models.auto.modeling_auto")


class Description(Record):
    model: Model
    gpu_bytes: int


class DescribeModel(ModelExperiment[Description]):
    result = Description
    # Without a config: a name in Liger's benchmark registry, or a model type.
    name: str
    config: Config | None = None
    layers: int | None = None
    # With each kind of layer, and few and narrow ones.
    tiny: bool = False


class Observation(Record):
    # The loss, the outputs and each parameter's gradient.
    sketches: dict[str, Sketch] = {}
    loss: float | None = None
    # By kernel: the calls of its ops.
    calls: dict[str, int] = {}
    # The name of the model's forward, and those of its arguments and outputs that weren't None.
    forward: str = ""
    in_and_out: list[str] = []
    # Names that the patch has set in transformers or torch: those that weren't there, and those of other models.
    new_names: list[str] = []
    foreign_names: list[str] = []
    failure: str = ""
    # The failure is a `NotImplementedError`.
    is_declined: bool = False
    out_of_memory: bool = False


class Observations(Record):
    trials: list[Observation]
    reached: list[int] = []


class ObserveModel(ModelExperiment[Observations]):
    """Forward and backward for each trial, with the same weights and tokens in every process."""

    result = Observations
    training: Training
    liger: bool
    trials: list[Trial] = [Trial()]
    # The same weights, in fp32.
    widened: bool = False
    # Routers then choose the same in every dtype.
    has_fixed_routes: bool = False
    places: dict[int, Place] = {}


class Inspection(Record):
    """What experiments on a tiny model say about its parts."""

    # It has the other settings that were tried.
    model: Model
    transformers: str
    # The model's class and its config's, each with its Python module.
    model_class: tuple[str, str]
    config_class: tuple[str, str]
    # What makes the config tiny.
    changed_settings: Config
    parts: list[Part]
    gaps: list[Gap]
    # The classes that text alone never runs, such as a vision tower's.
    unused: list[str]
    # Those of its file that neither of its configs builds.
    unbuilt: list[str] = []
    # A config with several parts may build a model of only one.
    built_type: str


class InspectModel(ModelExperiment[Inspection]):
    result = Inspection
    training: Training
    # Leave the parts out, and find only the other settings.
    only_settings: bool = False


class CountedCall(Record):
    case: Case
    count: int


class OpInStep(Record):
    kernel: str
    # A forward that checkpointing repeats counts twice.
    forwards: int = 0
    backwards: int = 0
    triton_launches: int = 0
    gpu_us: float = 0
    calls: list[CountedCall] = []


class StepProfile(Record):
    # Of all kernels.
    gpu_us: float
    ops: list[OpInStep]
    # They are seen without torch.compile, and the step may fit only with it.
    lacks_ops: bool = False


class Run(Record):
    """Some steps in one process."""

    losses: list[float] = []
    # Of the steps after the warm-up. Empty in a dry run.
    seconds: list[float] = []
    peak_bytes: int = 0
    # The weights and the optimizer's state.
    state_bytes: int = 0
    profile: StepProfile | None = None
    out_of_memory: bool = False


class RunSteps(ModelExperiment[Run]):
    result = Run
    training: Training
    liger: bool
    # The batch's sequences are rotated by this, which changes only the order of sums.
    turn: int = 0
    profiled: bool = False
    # The stored records that the backend `liger_perf` compiles it with. None for Inductor alone.
    registry: list[dict[str, Any]] | None = None


class Longest(Record):
    # 0 if the training's own length doesn't.
    fits: int
    # None if no length that was tried ran out of memory.
    fails: int | None = None


class FindLongest(ModelExperiment[Longest]):
    """From the training's own length, without torch.compile."""

    result = Longest
    training: Training
    liger: bool


class RunModelTests(RunTests):
    """The few tests of a model's patch. They aren't about a kernel, so none is autotuned, which can take minutes."""

    large_folders = ("test/resources",)
