"""Before and after, shape by shape."""

from liger_perf_workflows import markdown
from liger_perf_workflows.measurement import Measurement, Reading
from liger_perf_workflows.ratios import memory_saving, speedup
from liger_perf_workflows.reports import figures
from liger_perf_workflows.request import Pass


def before_and_after(measurements: list[Measurement], which: Pass) -> str:
    if not measurements[0].original.timed:
        header = ["Shape", "Occupancy (forward, backward)", "Spilled bytes", "Peak memory"]
        return markdown.table(header, map(_compiled_row, measurements))
    peer = any(each.peer for each in measurements)
    passes = ["Forward", "Backward"] if which is Pass.FULL else ["Forward plus backward"]
    header = ["Shape", *["PyTorch"] * peer, "Original", "Optimized", "Speed-up (95% interval)", *passes, "Peak memory"]
    return markdown.table(header, (_timed_row(each, which, peer) for each in measurements))


def occupancy(reading: Reading) -> str:
    return ", ".join(figures.percent(launch.occupancy) for launch in reading.launches[:4]) or "–"


def spilled(reading: Reading) -> int:
    return sum(launch.spill_bytes for launch in reading.launches)


def _timed_row(measurement: Measurement, which: Pass, with_peer: bool) -> list[str]:
    peer = figures.microseconds(measurement.peer.cost(which) if measurement.peer else None)
    others = (Pass.FORWARD, Pass.BACKWARD) if which is Pass.FULL else (Pass.FULL,)
    return [
        figures.shape(measurement.case),
        *[peer] * with_peer,
        figures.microseconds(measurement.original.cost(which)),
        figures.microseconds(measurement.variant.cost(which)),
        figures.times_with_interval(speedup(measurement, which)),
        *(figures.times(speedup(measurement, each)) for each in others),
        figures.growth(memory_saving(measurement)),
    ]


def _compiled_row(measurement: Measurement) -> list[str]:
    before, after = measurement.original, measurement.variant
    return [
        figures.shape(measurement.case),
        _change(occupancy(before), occupancy(after)),
        _change(str(spilled(before)), str(spilled(after))),
        figures.growth(memory_saving(measurement)),
    ]


def _change(before: str, after: str) -> str:
    return before if before == after else f"{before} → {after}"
