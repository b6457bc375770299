"""The requests of workflows that work on a kernel."""

from enum import StrEnum
from itertools import product
from typing import Any, ClassVar, Literal

from pydantic import Field

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.liger.paths import KERNEL_NAME
from liger_perf_workflows.record import Record
from liger_perf_workflows.request import Pass, Request

MOST_VARIANTS = 64
MOST_EXTRA_MEMORY = 1000

# Dimensions by name (`rows`, `hidden_size`), and `dtype`.
Shape = dict[str, int | str]


class Goal(StrEnum):
    SPEED = "speed"
    MEMORY = "memory"
    BALANCED = "balanced"


class Source(StrEnum):
    """Of variants."""

    SWEEPS = "sweeps"
    REWRITES = "rewrites"
    GENERATOR = "generator"
    CLAUDE = "claude"


class Scope(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"
    GENERAL = "general"

    @property
    def timed_pass(self) -> Pass:
        return Pass.FULL if self is Scope.GENERAL else Pass(self.value)


class Target(Record):
    """A figure that ends the search once it holds. Time units bound GPU time, the others peak memory."""

    pass_: Pass = Field(alias="pass")
    below: float = Field(gt=0, allow_inf_nan=False)
    unit: Literal["us", "ms", "s", "MB", "GB"]
    shape: Shape = {}

    def __str__(self) -> str:
        where = "".join(f" {name}={size}" for name, size in self.shape.items())
        return f"{self.pass_} under {self.below:g}{self.unit}{' at' * bool(where)}{where}"


class KernelRequest(Request):
    """A kernel, and the sizes to run it at."""

    subject: str = Field(alias="kernel", pattern=KERNEL_NAME)
    model: str | None = None
    # A dimension may have several sizes.
    shape: dict[str, int | str | list[int]] = {}

    @property
    def kernel(self) -> str:
        return self.subject

    @property
    def shapes(self) -> list[Shape]:
        """Each combination of the sizes."""
        sizes = (its if isinstance(its, list) else [its] for its in self.shape.values())
        return [dict(zip(self.shape, each, strict=True)) for each in product(*sizes)]

    @property
    def typed_shape(self) -> Shape:
        return {name: ", ".join(map(str, its)) if isinstance(its, list) else its for name, its in self.shape.items()}

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"autonomous"})

    def typed_options(self) -> dict[str, Any]:
        return {name: value for name, value in super().typed_options().items() if name != "shape"} | self.typed_shape

    def option_in_words(self, field: str) -> str:
        if field != "shape":
            return super().option_in_words(field)
        sizes = " ".join(f"{name}={its}" for name, its in self.typed_shape.items())
        return f"`{sizes}`" if sizes else "no size or `dtype` option"


class Searching(Request):
    """The options of any job that searches for variants."""

    free_on_resume: ClassVar[tuple[str, ...]] = ("autonomous", "max_variants", "only")

    max_variants: int = Field(default=8, ge=1, le=MOST_VARIANTS)
    # In per cent of the original's peak. It takes the place of the guardrail's own limit.
    extra_memory: float | None = Field(default=None, alias="memory", ge=0, le=MOST_EXTRA_MEMORY)
    only: Source | None = None

    def typed_options(self) -> dict[str, Any]:
        return super().typed_options() | ({} if self.extra_memory is None else {"memory": f"+{self.extra_memory:g}%"})


class SearchRequest(KernelRequest, Searching):
    goal: Goal = Goal.BALANCED
    scope: Scope = Scope.GENERAL
    target: Target | None = None
    # The model's calls, where a training step has shown them. The checkout's registry then doesn't have it.
    calls: list[Case] = Field(default=[], exclude=True)
    # Whether Liger's benchmark script is run beside the search, for context.
    runs_the_script: bool = Field(default=True, exclude=True)

    def as_json(self) -> dict[str, Any]:
        unset = {name for name in ("extra_memory", "only") if getattr(self, name) is None}
        return self.model_dump(mode="json", exclude=unset)

    def typed_options(self) -> dict[str, Any]:
        return super().typed_options() | ({"target": f'"{self.target}"'} if self.target else {})
