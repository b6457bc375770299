"""What a variant may not cost, at any shape."""

from collections.abc import Iterator

from liger_perf_workflows.judging.speed.ratios import Ratio, call_speedup, memory_saving, speedup
from liger_perf_workflows.lab.experiments import Measure
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.options.kernel_requests import Goal, SearchRequest
from liger_perf_workflows.request import Pass

OTHER_METRIC_LIMIT = 0.05
PASS_LIMIT = 0.10
CALL_LIMIT = 0.10
_CONFIRMING_ROUNDS = 96


def breaches(measurement: Measurement, request: SearchRequest) -> list[str]:
    """A cell whose interval reaches to "no change" is noise, however bad its estimate."""
    return [
        f"{what} is {ratio.worse_by:.1%} worse at {measurement.case.label} (limit {limit:.0%})"
        for what, ratio, limit in _guarded(measurement, request)
        if ratio.worse_by > limit and ratio.high < 1
    ]


def first_breach(measurements: list[Measurement], request: SearchRequest) -> str | None:
    return next((breach for each in measurements for breach in breaches(each, request)), None)


def measure_and_confirm(lab: Lab, experiment: Measure, request: SearchRequest) -> list[Measurement]:
    """A case that seems to break a guardrail is measured again, at length, and only that second figure counts."""
    first = lab.run(experiment).cases
    doubted = [each.case for each in first if each.original.timed and _looks_bad(each, request)]
    if not doubted:
        return first
    at_length = {"cases": doubted, "rounds": _CONFIRMING_ROUNDS, "sure_of_host": True}
    second = lab.run(experiment.model_copy(update=at_length)).cases
    confirmed = {each.case.identity: each for each in second}
    return [confirmed.get(each.case.identity, each) for each in first]


def _looks_bad(measurement: Measurement, request: SearchRequest) -> bool:
    return any(ratio.worse_by > limit for _, ratio, limit in _guarded(measurement, request))


def _guarded(measurement: Measurement, request: SearchRequest) -> Iterator[tuple[str, Ratio, float]]:
    cost = "GPU time" if measurement.original.timed else "the score for spills and occupancy"
    if request.goal is not Goal.MEMORY:
        yield "peak memory", memory_saving(measurement), OTHER_METRIC_LIMIT
    if request.goal is not Goal.SPEED:
        yield cost, speedup(measurement, Pass.FULL), OTHER_METRIC_LIMIT
    for which in (Pass.FORWARD, Pass.BACKWARD):
        yield f"{cost} in {which}", speedup(measurement, which), PASS_LIMIT
    yield "a call's time, host included,", call_speedup(measurement), CALL_LIMIT
