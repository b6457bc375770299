"""What a check adds to its branch's history."""

import math
from collections import defaultdict
from collections.abc import Iterator

from liger_perf_workflows.judging.speed.cells import Cell, Metric
from liger_perf_workflows.judging.speed.figures import Fields, case_key
from liger_perf_workflows.liger.providers import LIGER, LIGER_COMPILED
from liger_perf_workflows.regressions.records import Check

_OF_AN_OP = (Metric.FORWARD, Metric.BACKWARD, Metric.MEMORY)


def figures_of(check: Check) -> Iterator[Fields]:
    of_kernels = ((kernel, cells) for kernel, cells in check.cells.items() if kernel not in check.steps)
    return (each for kernel, cells in of_kernels for each in _of_kernel(kernel, cells))


def _of_kernel(kernel: str, cells: list[Cell]) -> Iterator[Fields]:
    cases = defaultdict[tuple[str, str, bool], dict[Metric, float]](dict)
    for cell in cells:
        cases[case_key(cell.key, cell.metric), cell.shape, cell.compiled][cell.metric] = cell.head
    for (key, shape, compiled), heads in cases.items():
        forward, backward, peak = (heads.get(metric, math.nan) for metric in _OF_AN_OP)
        yield {
            "kernel": kernel,
            "provider": LIGER_COMPILED if compiled else LIGER,
            "case_key": key,
            "shape": shape,
            "forward_us": forward,
            "backward_us": backward,
            "full_us": forward + backward,
            "peak_bytes": peak,
        }
