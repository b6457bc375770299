"""Timings that can't be true. They are held against a trace that was taken with no variant in the process."""

from collections.abc import Iterator

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.experiments import Measure, Trace
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.lab.readings import Measurement, Traces
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.request import Pass

# Each pass can end with its last writes still in the L2 cache.
_HIDDEN_BYTES = 2 * 50 * 2**20
# Reading alone is a little faster than the copy that the limit is measured with.
_FASTEST = 1.15
_MOST_SLOWED = 1.5
_TOO_SHORT_TO_TELL_US = 20
_CONTROLS = 3


def doubt_when_timed(lab: Lab, kernel: str, patch: Patch, case: Case) -> str:
    """For a variant that is only being verified: empty unless timing it shows a fault."""
    traces = lab.run(Trace(kernel=kernel, cases=[case]))
    try:
        timed = Measure(kernel=kernel, patch=patch, cases=[case], hurried=[case])
        return implausibility(lab, kernel, lab.run(timed).cases, traces) if traces.cases else ""
    except ExperimentFailed as failure:
        return str(failure)


def implausibility(lab: Lab, kernel: str, measurements: list[Measurement], traces: Traces) -> str:
    """Empty when there is none."""
    if traces.ceilings is None:
        return ""
    for each in measurements:
        trace, original, variant = traces.of(each.case), each.original.cost(Pass.FULL), each.variant.cost(Pass.FULL)
        moved = sum(work.unavoidable_bytes for work in trace.work.values()) - _HIDDEN_BYTES
        floor, alone = moved / (_FASTEST * traces.ceilings.bytes_per_us), trace.reading.cost(Pass.FULL)
        # An original below the floor works in place or skips rows, so the floor doesn't hold for this op.
        if variant < floor <= alone:
            return (
                f"Too fast to be true: at {each.case.label} it takes {variant:.0f} µs, but moving the inputs and "
                f"results takes at least {floor:.0f} µs."
            )
        if _is_slowed(original, alone) and all(_is_slowed(original, us) for us in _controls(lab, kernel, each.case)):
            return (
                f"Not to be trusted: at {each.case.label} the original takes {original:.0f} µs beside it, "
                f"but {alone:.0f} µs alone."
            )
    return ""


def _is_slowed(us: float, alone: float) -> bool:
    return us > max(_MOST_SLOWED * alone, alone + _TOO_SHORT_TO_TELL_US)


def _controls(lab: Lab, kernel: str, case: Case) -> Iterator[float]:
    """The original's times beside itself. An op with crowded atomics can take twice as long in another process."""
    for _ in range(_CONTROLS):
        control = Measure(kernel=kernel, patch=Patch(files={}), cases=[case], hurried=[case])
        yield lab.run(control).cases[0].original.cost(Pass.FULL)
