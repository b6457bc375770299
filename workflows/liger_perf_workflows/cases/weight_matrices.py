"""The matrices that a call multiplies its rows by, as far as its shapes tell."""

import functools
from statistics import fmean

from liger_perf_workflows.cases.case import Case, TensorSpec

# With fewer rows it is more likely a scale for each member of the batch.
_FEWEST_ROWS = 64
# In times the size that a layer starts with.
_LARGEST_SIZE = 4


def weights_of(case: Case) -> dict[int, TensorSpec]:
    """By argument: the tensors of several axes that don't grow with the rows."""
    pairs = enumerate(zip(case.args, case.resized(rows=case.rows + 1).args, strict=True))
    return {
        index: old
        for index, (old, new) in pairs
        if isinstance(old, TensorSpec) and isinstance(new, TensorSpec) and len(old.shape) > 1 and old.shape == new.shape
    }


@functools.cache
def well_conditioned(case: Case) -> Case:
    """With large weights centred and scaled as a layer starts out.

    Some scripts draw them from 0 to 1. Logits are then near 1,000, where 16 bits leave the original no right digit.
    """
    wanted = case.width**-0.5
    for index, spec in weights_of(case).items() if case.has_half else ():
        is_matrix = spec.is_float and spec.shape[-1] == case.width and spec.elements >= _FEWEST_ROWS * case.width
        if is_matrix and spec.quantiles and _size(spec.quantiles) > _LARGEST_SIZE * wanted:
            centred = tuple(value - fmean(spec.quantiles) for value in spec.quantiles)
            case = case.revalued(index, (value * wanted / (_size(centred) or 1) for value in centred))
    return case


def _size(values: tuple[float, ...]) -> float:
    return float(fmean(value**2 for value in values) ** 0.5)
