"""How much error a variant may have, given the original's own."""

import math

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.experiments import CaseCheck, Errors, TensorCheck

# Below this, a tensor's error is more luck than statistic.
FEW_ELEMENTS = 256

# How many times the original's own error a variant may have. A maximum is noisier than a mean.
_FACTORS = {"mean": 2.0, "worst_row": 3.0, "worst_element": 4.0}
# In fp32 the original's "error" is only the effect of one rounding of its inputs, and a sum taken in
# another order rounds many times.
_FP32_ALLOWANCE = 4.0
_FP32_EPSILON = 2.0**-23
# Beside inputs of 16 bits, a result with so small an error was computed in fp32.
_FINER_THAN_16_BITS = 1e-5
# A huge case is compared with the original itself, so both errors count, over far more elements.
_HUGE_ALLOWANCE = 4.0
_NEAR_MISS = 4.0
_WORDS = {"mean": "on average", "worst_row": "in its worst row", "worst_element": "in its worst element"}


def faults_of(check: CaseCheck) -> list[str]:
    return [*check.faults, *(excess for tensor in check.tensors for excess in excesses(tensor, check.case))]


def excesses(tensor: TensorCheck, case: Case) -> list[str]:
    return [
        f"{tensor.name} is off by {error:.1e} {words}; {allowed:.1e} is allowed"
        for measure, words in _WORDS.items()
        if not (error := getattr(tensor.variant, measure)) <= (allowed := allowed_error(tensor, measure, case))
    ]


def is_a_near_miss(tensor: TensorCheck, case: Case) -> bool:
    """Whether a few more roundings can explain it."""
    return all(getattr(tensor.variant, each) <= _NEAR_MISS * allowed_error(tensor, each, case) for each in _FACTORS)


def order_explains(off: Errors, tensor: TensorCheck, case: Case) -> bool:
    """Whether fp32 sums in another order can be this far off. A sum's rounding grows as the root of its terms."""
    # A result as large as the input is not known to be a sum, and may waver because of a race.
    if not tensor.epsilon or not 0 < tensor.elements < case.main.elements:
        return False
    summing = math.sqrt(case.main.elements / tensor.elements) * _FP32_EPSILON
    return all(
        getattr(off, measure) <= allowed_error(tensor, measure, case) + factor * summing
        for measure, factor in _FACTORS.items()
    )


def allowed_error(tensor: TensorCheck, measure: str, case: Case) -> float:
    own: float = getattr(tensor.original, measure)
    own *= _FP32_ALLOWANCE if not case.has_half or own < _FINER_THAN_16_BITS else 1
    # One rounding is off by up to half a unit in the last place, and by a fifth on average.
    share = 0.2 if measure == "mean" and tensor.elements >= FEW_ELEMENTS else 0.5
    rounding = max(share * tensor.epsilon, _FP32_ALLOWANCE * _FP32_EPSILON) if tensor.epsilon else 0
    return _FACTORS[measure] * max(own, rounding) * (_HUGE_ALLOWANCE if case.is_huge else 1)
