"""Keeps a variant, whoever proposed it, to the GPUs that it was measured on and to thresholds with a reason."""

from contextlib import suppress

from liger_perf_workflows.judging.calls.timed_shapes import Shapes
from liger_perf_workflows.judging.portability.other_gpus import spread_of
from liger_perf_workflows.judging.stress.thresholds import new_thresholds
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab, StyleFailed
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.source.gating import Reach, gated

# Smaller numbers count warps, stages or rows for each program.
_LEAST_SIZE = 64
# Nothing is its multiple by chance.
_MULTIPROCESSORS = 1009


class NotConfined(Refusal):
    pass


def odd_threshold(patch: Patch) -> str:
    """Empty if each new threshold is a power of two, next to one, or a multiple of the GPU's multiprocessors."""
    for size in sorted(new_thresholds(patch, _MULTIPROCESSORS)):
        if size >= _LEAST_SIZE and size % _MULTIPROCESSORS and all((size + d).bit_count() > 1 for d in (-1, 0, 1)):
            return f"It switches at {size}. A threshold has to be a power of two, or follow from the hardware."
    return ""


def confined(lab: Lab, kernel: str, patch: Patch, shapes: Shapes) -> Patch:
    """The patch itself if other GPUs run what they did, or strictly less; else the same behind a gate."""
    if (spread := spread_of(lab, kernel, patch, shapes)) is None:
        return patch
    tried = [patch]
    for reach in (Reach.STATEMENTS if spread.on_the_host else Reach.KERNELS, Reach.EVERYTHING):
        with suppress(StyleFailed, ExperimentFailed):
            if (attempt := lab.restyle(gated(patch, lab.machine(kernel), spread.kernels, reach))) not in tried:
                tried.append(attempt)
                if spread_of(lab, kernel, attempt, shapes) is None:
                    return attempt
    raise NotConfined(
        spread.fault
        or f"It changes what runs on {', '.join(spread.targets)}, where it wasn't measured. "
        "Keep the old code for other GPUs, behind a check of the architecture."
    )
