"""Tells a toolchain's doing from the code's.

Two commits are always timed in one process, so their ratio is the code's alone. What a new toolchain did shows
in the old commit's own time, which the last check recorded.
"""

import math

from liger_perf_workflows.judging.speed.cells import LEAST_MICROSECONDS, Cell, Finding
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.regressions.check_state import Watch
from liger_perf_workflows.regressions.records import Shift
from liger_perf_workflows.regressions.timing import CONFIRMING_ROUNDS, Timed

# Twice the limit for paired times: these come from different days, and perhaps from different cards.
SHIFT_LIMIT = 0.10


def has_changed(watch: Watch, machine: Machine) -> bool:
    return bool(watch.toolchain) and watch.toolchain != machine.toolchain


def forgetting_stale(watch: Watch, machine: Machine) -> Watch:
    """Levels hold for one GPU and toolchain only."""
    same = watch.gpu == machine.gpu and not has_changed(watch, machine)
    return watch if same else watch.model_copy(update={"levels": {}})


def moved_to(watch: Watch, machine: Machine) -> Watch:
    return watch.model_copy(update={"gpu": machine.gpu, "toolchain": machine.toolchain})


def shifts(subject: Timed, cells: list[Cell], levels: dict[str, float]) -> list[Shift]:
    """`subject` is at the commit whose `levels` were recorded, and is the base of `cells`."""

    def has_shifted(cell: Cell) -> bool:
        then = levels.get(cell.key)
        return bool(then and cell.base > max(then * (1 + SHIFT_LIMIT), then + LEAST_MICROSECONDS))

    doubted = {cell.key: cell for cell in cells if has_shifted(cell)}
    again = subject.again(subject.sources, list(doubted.values()), CONFIRMING_ROUNDS) if doubted else []
    return [
        Shift(kernel=subject.kernel, cell=_since(levels[cell.key], cell))
        for cell in again
        if cell.key in doubted and has_shifted(cell)
    ]


def _since(then: float, cell: Cell) -> Cell:
    figures = {"base": then, "head": cell.base, "log": math.log(cell.base / then), "margin": 0}
    return cell.model_copy(update={**figures, "finding": Finding.WORSE, "measured_twice": True})
