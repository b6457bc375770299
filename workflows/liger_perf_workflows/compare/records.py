"""What `compare` leaves in a workspace."""

from typing import Literal

from liger_perf_workflows.compare.request import SweepMode
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.record import Record


class ProviderFigures(Record):
    """GPU microseconds and bytes. The speed-up is of forward plus backward, over Liger's Triton kernel."""

    forward_us: float
    backward_us: float
    peak_bytes: int
    speedup: float
    speedup_interval: tuple[float, float]
    memory_ratio: float

    @property
    def full_us(self) -> float:
        return self.forward_us + self.backward_us


class Size(Record):
    shape: str
    # That of the shape's forward cell, which is the same in every commit and workflow.
    key: str = ""
    model: str | None
    # The providers whose results agree with Liger's Triton kernel.
    right: list[str]
    figures: dict[str, ProviderFigures]
    # Why a provider has no figures, or has them unchecked.
    remarks: dict[str, str]

    @property
    def best(self) -> str | None:
        timed = [name for name in self.right if name in self.figures]
        return max(timed, key=lambda name: self.figures[name].speedup, default=None)

    @property
    def leanest(self) -> str | None:
        timed = [name for name in self.right if name in self.figures]
        return min(timed, key=lambda name: self.figures[name].peak_bytes, default=None)


class SideBySide(Record):
    version: Literal[1] = 1
    kernel: str
    commit: str
    machine: Machine
    sweep_mode: SweepMode
    sizes: list[Size]
    notes: list[str] = []

    @property
    def timed(self) -> bool:
        return any(size.figures for size in self.sizes)

    def best_by_shape(self) -> list[dict[str, str | None]]:
        return [
            {"shape": size.shape, "model": size.model, "fastest": size.best, "leanest": size.leanest}
            for size in self.sizes
        ]
