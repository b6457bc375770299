"""What a variant may not cost, at any shape."""

import math
from collections.abc import Iterator
from typing import Any

from liger_perf_workflows.judging.calls.timed_shapes import Shapes
from liger_perf_workflows.judging.speed.ratios import Ratio, call_speedup, kept_growth, memory_saving, speedup
from liger_perf_workflows.lab.experiments import Measure
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.options.kernel_requests import MOST_EXTRA_MEMORY, Goal, SearchRequest
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.request import Pass

OTHER_METRIC_LIMIT = 0.05
PASS_LIMIT = 0.10
CALL_LIMIT = 0.10
_CONFIRMING_ROUNDS = 96
_MEMORY = "peak memory"
# Of a percentage. Ratios are kept as logarithms, so exactly 6% comes back a hair off.
_DIGITS = 9


def breaches(measurement: Measurement, request: SearchRequest) -> list[str]:
    found = [
        f"{what} is {ratio.worse_by:.1%} worse at {measurement.case.label} (limit {limit * 100:g}%)"
        for what, ratio, limit in _guarded(measurement, request)
        if _surely_exceeds(ratio, limit)
    ]
    growth, limit = kept_growth(measurement), memory_limit(request)
    if round(100 * (growth - limit), _DIGITS) > 0:
        found.append(
            f"it keeps other tensors for backward, which can add {growth:.1%} of its peak memory to each layer "
            f"at {measurement.case.label} (limit {limit * 100:g}%)"
        )
    return found


def breaks_the_pass_limit(measurements: list[Measurement], which: Pass) -> bool:
    return any(_surely_exceeds(speedup(each, which), PASS_LIMIT) for each in measurements)


def first_breach(measurements: list[Measurement], request: SearchRequest) -> str | None:
    return next((breach for each in measurements for breach in breaches(each, request)), None)


def memory_limit(request: SearchRequest) -> float:
    return OTHER_METRIC_LIMIT if request.extra_memory is None else request.extra_memory / 100


def price_in_memory(measurements: list[Measurement], request: SearchRequest) -> int | None:
    """The least `memory=+N%` that lifts every breach. None if that isn't all that stands in the way."""
    growth = max(max(memory_saving(each).worse_by, kept_growth(each)) for each in measurements)
    needed = math.ceil(round(100 * growth, _DIGITS))
    if not 0 < needed <= MOST_EXTRA_MEMORY:
        return None
    return None if first_breach(measurements, request.model_copy(update={"extra_memory": needed})) else needed


def measure_and_confirm(
    lab: Lab, patch: Patch, shapes: Shapes, request: SearchRequest, **options: Any
) -> list[Measurement]:
    """A case that seems to break a guardrail is measured again, at length, and only that second figure counts.

    The options are those of `Measure`.
    """
    experiment = Measure(kernel=request.kernel, patch=patch, cases=shapes.every, **options)
    first = lab.run(experiment.model_copy(update={"hurried": shapes.guarded_only})).cases
    doubted = [each.case for each in first if each.original.timed and _looks_bad(each, request)]
    if not doubted:
        return first
    at_length = {"cases": doubted, "rounds": _CONFIRMING_ROUNDS, "sure_of_host": True}
    second = lab.run(experiment.model_copy(update=at_length)).cases
    confirmed = {each.case.identity: each for each in second}
    return [confirmed.get(each.case.identity, each) for each in first]


def _exceeds(ratio: Ratio, limit: float) -> bool:
    return round(100 * (ratio.worse_by - limit), _DIGITS) > 0


def _surely_exceeds(ratio: Ratio, limit: float) -> bool:
    """A cell whose interval reaches to "no change" is noise, however bad its estimate."""
    return _exceeds(ratio, limit) and ratio.high < 1


def _looks_bad(measurement: Measurement, request: SearchRequest) -> bool:
    # Memory is the same every time.
    return any(_exceeds(ratio, limit) for what, ratio, limit in _guarded(measurement, request) if what != _MEMORY)


def _guarded(measurement: Measurement, request: SearchRequest) -> Iterator[tuple[str, Ratio, float]]:
    cost = "GPU time" if measurement.original.timed else "the count of bytes, launches and spills"
    yield _MEMORY, memory_saving(measurement), memory_limit(request)
    if request.goal is not Goal.SPEED:
        yield cost, speedup(measurement, Pass.FULL), OTHER_METRIC_LIMIT
    for which in (Pass.FORWARD, Pass.BACKWARD):
        yield f"{cost} in {which}", speedup(measurement, which), PASS_LIMIT
    yield "a call's time, host included,", call_speedup(measurement), CALL_LIMIT
