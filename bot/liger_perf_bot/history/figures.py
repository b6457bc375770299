"""One figure of the history. A runner wrote it, so every value is bounded."""

from typing import Annotated

from pydantic import Field

from liger_perf_workflows.liger.paths import KERNEL_NAME
from liger_perf_workflows.record import Record
from liger_perf_workflows.request import Pass

Microseconds = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]
# No launch takes under a nanosecond, and shares and changes divide by these.
_Divisor = Annotated[float, Field(ge=1e-3, le=1e9, allow_inf_nan=False)]


class Figure(Record):
    """One provider at one shape: the columns of a series and of its point."""

    kernel: str = Field(pattern=KERNEL_NAME)
    provider: str = Field(pattern=r"^[a-z][a-z0-9_]{0,31}$")
    case_key: str = Field(pattern=r"^[0-9a-z_× ]{1,400}$")
    model: str = Field(default="", max_length=64)
    shape: str = Field(pattern=r"^[0-9]{1,12}(×[0-9]{1,12}){1,8} [a-z0-9_]{1,24}$")
    forward_us: Microseconds
    backward_us: Microseconds
    full_us: _Divisor
    peak_bytes: int = Field(ge=0, le=2**50)
    spread: dict[Pass, tuple[Microseconds, Microseconds]] | None = None
    forward_limit_us: Microseconds | None = None
    backward_limit_us: Microseconds | None = None
    bound: str | None = None


class OpFigure(Record):
    kernel: str = Field(pattern=KERNEL_NAME)
    gpu_us: Microseconds
    limit_us: Microseconds | None
    to_gain_us: Microseconds


class StepFigure(Record):
    model: str = Field(max_length=1000)
    sizes: str = Field(pattern=r"^[\w ,.×]{1,120}$")
    words: str = Field(max_length=1200)
    tokens: int = Field(ge=1, le=2**40)
    step_us: _Divisor
    gpu_us: Microseconds
    peak_bytes: int = Field(ge=1, le=2**50)
    plain_us: _Divisor | None = None
    plain_peak_bytes: int | None = Field(default=None, ge=1, le=2**50)
    ops: list[OpFigure] = Field(max_length=64)
