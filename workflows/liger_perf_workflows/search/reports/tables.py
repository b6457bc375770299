"""Before and after, shape by shape."""

from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.speed.ratios import memory_saving, speedup
from liger_perf_workflows.lab.readings import Measurement, Reading
from liger_perf_workflows.request import Pass
from liger_perf_workflows.text import markdown

# What a dry run has in place of times.
COUNTS = ["Bytes moved", "Launches", "Spilled bytes"]


def before_and_after(measurements: list[Measurement], which: Pass) -> str:
    if not measurements[0].original.timed:
        return markdown.table(["Shape", *COUNTS, "Peak memory"], map(_counted_row, measurements))
    pytorch = any(each.pytorch for each in measurements)
    passes = ["Forward", "Backward"] if which is Pass.FULL else ["Forward plus backward"]
    header = [
        "Shape",
        *["PyTorch"] * pytorch,
        "Original",
        "Optimized",
        "Speed-up (95% interval)",
        *passes,
        "Peak memory",
    ]
    return markdown.table(header, (_timed_row(each, which, pytorch) for each in measurements))


def counts(reading: Reading) -> list[str]:
    """Under `COUNTS`."""
    return [wording.gigabytes(reading.bytes_moved()), str(reading.launch_count), str(reading.spill_bytes)]


def _timed_row(measurement: Measurement, which: Pass, with_pytorch: bool) -> list[str]:
    pytorch = wording.microseconds(measurement.pytorch.cost(which) if measurement.pytorch else None)
    others = (Pass.FORWARD, Pass.BACKWARD) if which is Pass.FULL else (Pass.FULL,)
    return [
        wording.shape(measurement.case),
        *[pytorch] * with_pytorch,
        wording.microseconds(measurement.original.cost(which)),
        wording.microseconds(measurement.variant.cost(which)),
        wording.times_with_interval(speedup(measurement, which)),
        *(wording.times(speedup(measurement, each)) for each in others),
        wording.growth(memory_saving(measurement)),
    ]


def _counted_row(measurement: Measurement) -> list[str]:
    changes = map(_change, counts(measurement.original), counts(measurement.variant))
    return [wording.shape(measurement.case), *changes, wording.growth(memory_saving(measurement))]


def _change(before: str, after: str) -> str:
    return before if before == after else f"{before} → {after}"
