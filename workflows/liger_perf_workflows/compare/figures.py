"""What `compare` adds to a branch's history."""

from collections.abc import Iterator

from liger_perf_workflows.compare.records import SideBySide
from liger_perf_workflows.compare.request import SweepMode
from liger_perf_workflows.judging.speed.cells import Metric
from liger_perf_workflows.judging.speed.figures import Fields, case_key


def figures_of(kernel: str, result: SideBySide) -> Iterator[Fields]:
    return (
        {
            "kernel": kernel,
            "provider": provider,
            "case_key": case_key(size.key, Metric.FORWARD) or size.shape,
            "model": (result.sweep_mode is SweepMode.MODEL_CONFIG and size.model) or "",
            "shape": size.shape,
            "full_us": its.full_us,
            **its.model_dump(include={"forward_us", "backward_us", "peak_bytes"}),
        }
        for size in result.sizes
        for provider, its in size.figures.items()
        if provider in size.right
    )
