"""What a dry run can say for a variant: which of its counts fell."""

from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.speed.ratios import memory_saving, traffic_saving
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.search.ranking import Ranking

_MEMORY = "memory"


def counted_gains(ranking: Ranking, measurements: list[Measurement]) -> str:
    """A clause such as "moves 81% fewer bytes at …"."""
    shown = _showcase(ranking, measurements)
    if not (gains := _gains(shown)):
        return "has a lower count of bytes, launches and spills"
    return f"{_listed(list(gains.values()))} at {wording.shape(shown.case)}"


def counted_gains_in_short(ranking: Ranking, measurements: list[Measurement]) -> str:
    """Such as "fewer bytes and launches"."""
    gains = _gains(_showcase(ranking, measurements))
    fewer = [name for name in gains if name != _MEMORY]
    parts = [f"fewer {_listed(fewer)}"] * bool(fewer) + ["less memory"] * (_MEMORY in gains)
    return (", and " if fewer[1:] else " and ").join(parts) or "lower counts"


def _showcase(ranking: Ranking, measurements: list[Measurement]) -> Measurement:
    """The headline shape, or where nothing falls there, the one that gains most among those that are judged."""
    judged = [each for cases in ranking.search_record.shapes.judged for each in ranking.among(measurements, cases)]
    best_first = sorted(judged, key=lambda each: -ranking.gain([each]).log)
    headline = ranking.at_the_headline(measurements)
    return next(filter(_gains, [headline, *best_first]), headline)


def _gains(measurement: Measurement) -> dict[str, str]:
    before, after, gains = measurement.original, measurement.variant, {}
    if round(saved := -traffic_saving(measurement).worse_by, 2) > 0:
        gains["bytes"] = f"moves {saved:.0%} fewer bytes"
    if round(saved := -memory_saving(measurement).worse_by, 2) > 0:
        gains[_MEMORY] = f"needs {saved:.0%} less peak memory"
    if after.launch_count < before.launch_count:
        gains["launches"] = f"makes {after.launch_count} launches in place of {before.launch_count}"
    if after.spill_bytes < before.spill_bytes:
        gains["spills"] = f"spills {after.spill_bytes} bytes a thread in place of {before.spill_bytes}"
    return gains


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
