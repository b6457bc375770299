"""A reading as a row of a branch's history."""

from statistics import quantiles
from typing import Any

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.judging.speed.cells import Metric, key_of
from liger_perf_workflows.lab.readings import Reading
from liger_perf_workflows.request import Pass

Fields = dict[str, Any]


def figure_of(kernel: str, provider: str, case: Case, reading: Reading) -> Fields:
    if not reading.timed:
        return {}
    fifths = {which: quantiles(reading.costs(which), n=5, method="inclusive") for which in Pass}
    return {
        "kernel": kernel,
        "provider": provider,
        "case_key": case_key(key_of(case, Metric.FORWARD), Metric.FORWARD),
        "shape": case.label,
        **{f"{which}_us": reading.cost(which) for which in Pass},
        "peak_bytes": reading.peak_bytes,
        "spread": {which: (its[0], its[-1]) for which, its in fifths.items()},
    }


def case_key(cell_key: str, metric: Metric) -> str:
    """A cell's key ends in `eager` or `compiled`, and its metric."""
    return cell_key.removesuffix(f" {metric}").rpartition(" ")[0]
