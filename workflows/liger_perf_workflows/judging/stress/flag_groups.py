"""Picks from the recorded calls one for each set of flags."""

from liger_perf_workflows.cases.case import Case, TensorSpec
from liger_perf_workflows.judging.calls.sizing import Sizing

# Each is compiled several times. Those that add a pair of values not yet covered are kept regardless.
_MOST_FLAG_SETS = 24


def flag_sets(tests: list[Case], sizing: Sizing) -> list[Case]:
    """The most telling first."""
    best: dict[str, Case] = {}
    for case in sorted(tests, key=_preference):
        if sizing.affords(sizing.light(case)):
            best.setdefault(case.in_dtype("float32").flags, case)
    chosen = covering(list(best.values()), in_pairs=True)
    return [*chosen, *(case for case in best.values() if case not in chosen)][: max(_MOST_FLAG_SETS, len(chosen))]


def covering(cases: list[Case], in_pairs: bool = False) -> list[Case]:
    """Few among which each argument has every value. Recorded calls go first, since an invented one may be invalid."""
    chosen: list[Case] = []
    covered: set[tuple[str, ...]] = set()
    for is_invented in (False, True):
        waiting = [(case, _choices(case, in_pairs)) for case in cases if case.is_invented == is_invented]
        while waiting and (best := max(waiting, key=lambda each: len(each[1] - covered)))[1] - covered:
            chosen.append(best[0])
            covered |= best[1]
    return chosen


def _preference(case: Case) -> tuple[bool, bool, bool, int]:
    """16 bits show which tensors stay in fp32, and a width that is no power of two needs its masks."""
    return not case.has_half, case.width < 16, case.width & (case.width - 1) == 0, case.main.elements


def _choices(case: Case, in_pairs: bool) -> set[tuple[str, ...]]:
    alone = [repr((case.op, index, _kind(arg))) for index, arg in enumerate(case.args)] + [repr(case.wrapping)]
    return {(first, second) for first in alone for second in (alone if in_pairs else [first])}


def _kind(arg: object) -> object:
    if isinstance(arg, TensorSpec):
        return arg.requires_grad, arg.order, len(arg.shape), [size == 1 for size in arg.shape[:1]]
    # Code seldom tells other numbers apart.
    return type(arg).__name__ if type(arg) in (int, float) and arg not in (0, 1) else arg
