"""Finds a branch's own figures in a stage's records. A runner wrote those, so every value is bounded."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from statistics import quantiles
from typing import Annotated, Any

from pydantic import Field

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.compare.records import SideBySide
from liger_perf_workflows.judging.calls.timed_shapes import Shapes
from liger_perf_workflows.judging.speed.cells import Cell, Metric, key_of
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.readings import Reading
from liger_perf_workflows.liger.providers import COMPILED, LIGER, PYTORCH
from liger_perf_workflows.record import Record
from liger_perf_workflows.regressions.records import Check
from liger_perf_workflows.request import KERNEL_NAME, Pass, SweepMode
from liger_perf_workflows.search import diagnosis
from liger_perf_workflows.search.records import Comparison, Profile
from liger_perf_workflows.workspace import Workspace

# Liger's own op under torch.compile. `COMPILED` is PyTorch's version under it.
LIGER_COMPILED = "liger_compiled"

Microseconds = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]
Fields = dict[str, Any]


class Figure(Record):
    """One provider at one shape: the columns of a series and of its point."""

    kernel: str = Field(pattern=KERNEL_NAME)
    provider: str = Field(pattern=r"^[a-z][a-z0-9_]{0,31}$")
    case_key: str = Field(pattern=r"^[0-9a-z_× ]{1,400}$")
    model: str = Field(default="", max_length=64)
    shape: str = Field(pattern=r"^[0-9]{1,12}(×[0-9]{1,12}){1,8} [a-z0-9_]{1,24}$")
    forward_us: Microseconds
    backward_us: Microseconds
    # No launch takes under a nanosecond, and shares and changes divide by this.
    full_us: Microseconds = Field(ge=1e-3)
    peak_bytes: int = Field(ge=0, le=2**50)
    spread: dict[Pass, tuple[Microseconds, Microseconds]] | None = None
    forward_limit_us: Microseconds | None = None
    backward_limit_us: Microseconds | None = None
    bound: str | None = None


@dataclass(frozen=True)
class Found:
    machine: Machine
    # Unchecked, so that one bad figure needn't cost the others.
    figures: Iterable[Fields]


def _of_profile(kernel: str, workspace: Workspace) -> Found:
    profile = workspace.load("profile", Profile)
    return Found(profile.machine, _traced(kernel, profile))


def _of_search(kernel: str, workspace: Workspace) -> Found:
    """No variant is the branch's code, and the profile has the original. That leaves the peers."""
    comparison = workspace.load("comparison", Comparison)
    if (peers := comparison.peers) is None:
        return Found(comparison.machine, [])
    readings = {PYTORCH: peers.peer, COMPILED: peers.compiled}
    return Found(comparison.machine, (_read(kernel, name, peers.case, its) for name, its in readings.items() if its))


def _of_check(_: str, workspace: Workspace) -> Found:
    check = workspace.load("check", Check)
    return Found(check.machine, (each for kernel, cells in check.cells.items() for each in _checked(kernel, cells)))


def _of_compare(kernel: str, workspace: Workspace) -> Found:
    result = workspace.load("compare", SideBySide)
    figures = (
        {
            "kernel": kernel,
            "provider": provider,
            "case_key": _case_key(size.key, Metric.FORWARD) or size.shape,
            "model": (result.sweep_mode is SweepMode.MODEL_CONFIG and size.model) or "",
            "shape": size.shape,
            "full_us": its.full_us,
            **its.model_dump(include={"forward_us", "backward_us", "peak_bytes"}),
        }
        for size in result.sizes
        for provider, its in size.figures.items()
        if provider in size.right
    )
    return Found(result.machine, figures)


# `bench` and `bisect` measure commits that aren't the branch's head, and `finalize` a patch.
BY_STAGE: dict[str, Callable[[str, Workspace], Found]] = {
    "profile": _of_profile,
    "search": _of_search,
    "check": _of_check,
    "compare": _of_compare,
}


def _traced(kernel: str, profile: Profile) -> Iterator[Fields]:
    traces, own = profile.traces, {case.identity for case in profile.casebook.script.own}
    # Kernels are ranked at their script's largest shape, whichever regime a job asked for.
    scripts = (trace.case for trace in traces.cases if trace.case.identity in own)
    ranked = max(scripts, key=lambda case: case.main.elements, default=profile.shapes.headline)
    bound = diagnosis.bound(profile.model_copy(update={"shapes": Shapes(regime=[ranked], others=[])}))
    for trace in traces.cases:
        yield _read(kernel, LIGER, trace.case, trace.reading) | {
            "forward_limit_us": traces.limit_us(trace.case, Pass.FORWARD),
            "backward_limit_us": traces.limit_us(trace.case, Pass.BACKWARD),
            "bound": bound if key_of(trace.case, Metric.FORWARD) == key_of(ranked, Metric.FORWARD) else None,
        }


def _read(kernel: str, provider: str, case: Case, reading: Reading) -> Fields:
    if not reading.timed:
        return {}
    fifths = {which: quantiles(reading.costs(which), n=5, method="inclusive") for which in Pass}
    return {
        "kernel": kernel,
        "provider": provider,
        "case_key": _case_key(key_of(case, Metric.FORWARD), Metric.FORWARD),
        "shape": case.label,
        **{f"{which}_us": reading.cost(which) for which in Pass},
        "peak_bytes": reading.peak_bytes,
        "spread": {which: (its[0], its[-1]) for which, its in fifths.items()},
    }


def _checked(kernel: str, cells: list[Cell]) -> Iterator[Fields]:
    cases = defaultdict[tuple[str, str, bool], dict[Metric, float]](dict)
    for cell in cells:
        cases[_case_key(cell.key, cell.metric), cell.shape, cell.compiled][cell.metric] = cell.head
    for (case_key, shape, compiled), heads in cases.items():
        forward, backward, peak = (heads.get(metric, math.nan) for metric in Metric)
        yield {
            "kernel": kernel,
            "provider": LIGER_COMPILED if compiled else LIGER,
            "case_key": case_key,
            "shape": shape,
            "forward_us": forward,
            "backward_us": backward,
            "full_us": forward + backward,
            "peak_bytes": peak,
        }


def _case_key(cell_key: str, metric: Metric) -> str:
    """A cell's key ends in `eager` or `compiled`, and its metric."""
    return cell_key.removesuffix(f" {metric}").rpartition(" ")[0]
