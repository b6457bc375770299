"""Decides from a child's evidence whether a variant is right."""

from collections.abc import Iterator
from enum import StrEnum

from liger_perf_workflows.cases import HALF_PRECISION, Case
from liger_perf_workflows.experiments import CaseCheck, Evidence, TensorCheck, Verify
from liger_perf_workflows.lab import ExperimentFailed, Lab
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record

# How many times the original's own error a variant may have. A maximum is noisier than a mean.
_FACTORS = {"mean": 2.0, "worst_row": 3.0, "worst_element": 4.0}
# In fp32 the original's "error" is only the effect of one rounding of its inputs, and a sum taken in
# another order rounds many times.
_FP32_ALLOWANCE = 4.0
_FP32_EPSILON = 2.0**-23
_WORDS = {"mean": "on average", "worst_row": "in its worst row", "worst_element": "in its worst element"}


class Rightness(StrEnum):
    RIGHT = "right"
    WRONG = "wrong"
    UNKNOWN = "could not judge"


class Verification(Record):
    verdict: Rightness
    reason: str = ""
    cases: int = 0
    lines_run: list[str] = []
    lines_not_run: list[str] = []
    # Cases that the original can't run either. They are no fault of the variant's.
    original_failures: list[str] = []


def verify(lab: Lab, kernel: str, patch: Patch, cases: list[Case]) -> Verification:
    try:
        return weigh(lab.run(Verify(kernel=kernel, patch=patch, cases=cases)))
    except ExperimentFailed as failure:
        cause = str(failure)
    # The original runs in the same process, so the variant is to blame only if the original survives alone.
    try:
        lab.run(Verify(kernel=kernel, patch=Patch(files={}), cases=cases))
    except ExperimentFailed as failure:
        return Verification(verdict=Rightness.UNKNOWN, reason=f"The original fails on these cases too. {failure}")
    return Verification(verdict=Rightness.WRONG, reason=f"It could not be run. {cause}")


def weigh(evidence: Evidence) -> Verification:
    judged = [check for check in evidence.cases if not check.original_failure]
    ran = [line for line, did in evidence.edited_lines.items() if did]
    verdict, reason = Rightness.RIGHT, ""
    if fault := next((fault for check in judged for fault in _faults(check)), None):
        verdict, reason = Rightness.WRONG, fault
    elif not judged:
        verdict, reason = Rightness.UNKNOWN, f"The original runs no case: {evidence.cases[0].original_failure}"
    elif evidence.edited_lines and not ran:
        verdict, reason = Rightness.UNKNOWN, "No case reaches the edited lines."
    return Verification(
        verdict=verdict,
        reason=reason,
        cases=len(judged),
        lines_run=ran,
        lines_not_run=[line for line in evidence.edited_lines if line not in ran],
        original_failures=[
            f"{_name(each.case)}: {each.original_failure}" for each in evidence.cases if each.original_failure
        ],
    )


def allowed_error(tensor: TensorCheck, measure: str, case: Case) -> float:
    own: float = getattr(tensor.original, measure)
    rounding = max(tensor.epsilon / 2, _FP32_ALLOWANCE * _FP32_EPSILON) if tensor.epsilon else 0
    has_half = any(spec.dtype in HALF_PRECISION for spec in case.tensors)
    return _FACTORS[measure] * max(own if has_half else _FP32_ALLOWANCE * own, rounding)


def _faults(check: CaseCheck) -> Iterator[str]:
    for fault in check.faults:
        yield f"At {_name(check.case)}, {fault}."
    for tensor in check.tensors:
        for measure, words in _WORDS.items():
            error, allowed = getattr(tensor.variant, measure), allowed_error(tensor, measure, check.case)
            if not error <= allowed:
                yield f"At {_name(check.case)}, {tensor.name} is off by {error:.1e} {words}; {allowed:.1e} is allowed."


def _name(case: Case) -> str:
    return f"{case.label} ({case.origin})"
