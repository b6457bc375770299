"""A cell is one figure of one shape at two commits. These rules say when it has got worse."""

import math
from collections.abc import Iterable, Iterator
from enum import StrEnum

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.judging.speed.ratios import Ratio, memory_saving, speedup
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.record import Record
from liger_perf_workflows.request import Pass

LIMIT = 0.05
# A kernel of a few microseconds moves by more than the limit with the addresses of its tensors.
LEAST_MICROSECONDS = 1.0
TIMED_CELLS_PER_CASE = 2


class Metric(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"
    MEMORY = "peak memory"
    KEPT = "memory kept for backward"
    STEP = "step time"


class Finding(StrEnum):
    WORSE = "worse"
    BETTER = "better"
    SAME = "same"
    UNSURE = "can't tell"


class Cell(Record):
    shape: str
    # Tells apart the shapes of one label, as those with and without a bias.
    key: str
    compiled: bool
    metric: Metric
    # Microseconds, or bytes. A pass's are GPU time, and a step's are by the clock.
    base: float
    head: float
    # The logarithm of head over base, from paired rounds, and half the width of its interval.
    log: float
    margin: float
    finding: Finding
    measured_twice: bool = False

    @property
    def change(self) -> float:
        return math.expm1(min(self.log, 50))

    @property
    def is_time(self) -> bool:
        return self.metric not in (Metric.MEMORY, Metric.KEPT)

    @property
    def matters(self) -> bool:
        return abs(self.head - self.base) >= LEAST_MICROSECONDS

    @property
    def in_doubt(self) -> bool:
        """Whether a change over the limit lies within its interval."""
        reach = self.log + self.margin
        may_matter = self.matters or self.base * math.expm1(reach) >= LEAST_MICROSECONDS
        return self.is_time and reach > math.log1p(LIMIT) and may_matter


def cells_of(measurement: Measurement, comparisons: int) -> Iterator[Cell]:
    """From one measurement alone, so a time that is `WORSE` is still to be confirmed."""
    case, base, head = measurement.case, measurement.original, measurement.variant
    if base.timed:
        for which in (Pass.FORWARD, Pass.BACKWARD):
            ratio = speedup(measurement, which, comparisons)
            yield _cell(case, Metric(which.value), base.cost(which), head.cost(which), ratio)
    yield _cell(case, Metric.MEMORY, base.peak_bytes, head.peak_bytes, memory_saving(measurement))
    if base.kept_bytes and head.kept_bytes:
        before, after = (max(sum(each.kept_bytes.values()), 1) for each in (base, head))
        cell = _cell(case, Metric.KEPT, before, after, Ratio(math.log(before / after)))
        # An op may keep only a few numbers for each row, and twice that is still nothing.
        yield (
            cell if abs(after - before) > LIMIT * base.peak_bytes else cell.model_copy(update={"finding": Finding.SAME})
        )


def confirmed(first: Cell, second: Cell) -> Cell:
    """The second figure counts, since the first was picked for looking bad."""
    contradicted = second.finding is Finding.WORSE and first.change <= LIMIT / 2
    return second.model_copy(
        update={"measured_twice": True, "finding": Finding.UNSURE if contradicted else second.finding}
    )


def worst_first(cells: Iterable[Cell], finding: Finding | None = None) -> list[Cell]:
    order = [Finding.WORSE, Finding.UNSURE, Finding.SAME, Finding.BETTER]
    chosen = (cell for cell in cells if finding in (None, cell.finding))
    return sorted(chosen, key=lambda cell: (order.index(cell.finding), -cell.log))


def key_of(case: Case, metric: Metric) -> str:
    sizes = " ".join("×".join(map(str, spec.shape)) for spec in case.tensors)
    return f"{sizes} {case.main.dtype} {'compiled' if case.is_compiled else 'eager'} {metric}"


def _cell(case: Case, metric: Metric, base: float, head: float, ratio: Ratio) -> Cell:
    return cell_at(case.label, key_of(case, metric), case.is_compiled, metric, base, head, ratio)


def cell_at(shape: str, key: str, compiled: bool, metric: Metric, base: float, head: float, ratio: Ratio) -> Cell:
    cell = Cell(
        shape=shape,
        key=key,
        compiled=compiled,
        metric=metric,
        base=base,
        head=head,
        log=-ratio.log,
        margin=ratio.margin,
        finding=Finding.SAME,
    )
    if cell.matters and abs(cell.log) > math.log1p(LIMIT) and abs(cell.log) > cell.margin:
        return cell.model_copy(update={"finding": Finding.WORSE if cell.log > 0 else Finding.BETTER})
    if cell.in_doubt and (cell.change > LIMIT or cell.margin > 2 * LIMIT):
        return cell.model_copy(update={"finding": Finding.UNSURE})
    return cell
