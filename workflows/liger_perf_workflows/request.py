"""What a person asked a job to do."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from liger_perf_workflows.record import Record
from liger_perf_workflows.regressions.check_state import Watch

KERNEL_NAME = r"^[a-z][a-z0-9_]{0,63}$"
MOST_VARIANTS = 64
# Stands in `Request.kernel`, and so names the workspace, where a job finds its kernels or is given several.
SEVERAL_KERNELS = "kernels"

# Dimensions by name (`rows`, `hidden_size`), and `dtype`.
Shape = dict[str, int | str]


class Goal(StrEnum):
    SPEED = "speed"
    MEMORY = "memory"
    BALANCED = "balanced"


class Pass(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"
    FULL = "full"


class Scope(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"
    GENERAL = "general"

    @property
    def timed_pass(self) -> Pass:
        return Pass.FULL if self is Scope.GENERAL else Pass(self.value)


class GpuFamily(StrEnum):
    AMPERE = "ampere"
    HOPPER = "hopper"
    BLACKWELL = "blackwell"
    AUTO = "auto"


class Device(StrEnum):
    CUDA = "cuda"
    CPU = "cpu"


class SweepMode(StrEnum):
    TOKEN_LENGTH = "token_length"
    MODEL_CONFIG = "model_config"


class Span(Record):
    """The commits of a job that compares several. Whoever starts the job resolves them to SHAs."""

    # First parents, oldest first, from the earliest commit that the job compares with. The last is the head.
    commits: list[str] = Field(min_length=1)
    # Measures a kernel even if only comments changed; a check, even if nothing did.
    forced: bool = False
    with_tests: bool = True
    watch: Watch = Watch()
    # For `bench`: the changed files under `src/`, and the patterns of those that need no judging.
    paths: list[str] = []
    exempt: list[str] = []

    @property
    def head(self) -> str:
        return self.commits[-1]

    @property
    def reach(self) -> set[str]:
        """Every commit that the job may read."""
        return {*self.commits, *self.watch.commits}


class Target(Record):
    """A figure that ends the search once it holds. Time units bound GPU time, the others peak memory."""

    pass_: Pass = Field(alias="pass")
    below: float = Field(gt=0, allow_inf_nan=False)
    unit: Literal["us", "ms", "s", "MB", "GB"]
    shape: Shape = {}


class Request(Record):
    kernel: str = Field(pattern=KERNEL_NAME)
    goal: Goal = Goal.BALANCED
    scope: Scope = Scope.GENERAL
    model: str | None = None
    shape: Shape = {}
    gpu: GpuFamily = GpuFamily.AUTO
    max_variants: int = Field(default=8, ge=1, le=MOST_VARIANTS)
    target: Target | None = None
    autonomous: bool = False
    # For `bench` and `check`. Empty means every kernel that changed.
    kernels: list[Annotated[str, Field(pattern=KERNEL_NAME)]] = []
    sweep_mode: SweepMode = SweepMode.TOKEN_LENGTH
    span: Span | None = None

    @model_serializer(mode="wrap")
    def _without_other_workflows_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """The JSON of `optimize` and `profile` is public, and has none of these."""
        fields = type(self).model_fields
        unused = [name for name in ("kernels", "sweep_mode", "span") if getattr(self, name) == fields[name].default]
        return {name: value for name, value in serialize(self).items() if name not in unused}
