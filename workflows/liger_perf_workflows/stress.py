"""The cases on which a variant has to be right. They are never timed."""

import math

from liger_perf_workflows.cases import HALF_PRECISION, Case, Casebook, distinct
from liger_perf_workflows.experiments import INTERPRETED_MULTIPROCESSORS
from liger_perf_workflows.machine import Machine
from liger_perf_workflows.shapes import Shapes

# Takes a power of two to an odd number, so that masks matter and nothing is aligned.
_ODD_OFFSET = 27
_FEW_ROWS = 3
_NARROW = 96
_MANY_ROWS, _MANY_ROWS_INTERPRETED = 40_001, 41
_SHAPES_PER_FLAGS = 2
_MOST_OTHER_AXES_INTERPRETED = 64


def smoke_cases(witnesses: list[Case], shapes: Shapes, casebook: Casebook, machine: Machine) -> list[Case]:
    """`witnesses` are timed cases on which the proposer expects its edit to run."""
    return [_runnable(case, casebook, machine) for case in witnesses or shapes.regime[:1]]


def verification_cases(witnesses: list[Case], shapes: Shapes, casebook: Casebook, machine: Machine) -> list[Case]:
    smoke = smoke_cases(witnesses, shapes, casebook, machine)
    groups: dict[str, list[Case]] = {}
    for case in sorted(casebook.tests, key=lambda case: case.main.elements):
        groups.setdefault(_interpretable(case).flags if machine.simulated else case.flags, []).append(case)
    if machine.simulated:
        timed = [_thinned(case, casebook).resized(rows=_FEW_ROWS) for case in shapes.every]
        tests = [_shrunk(group[-1]) for group in groups.values()]
    else:
        timed = shapes.every
        tests = [case for group in groups.values() for case in group[-_SHAPES_PER_FLAGS:]]
        tests += [_at_size_of(smoke[0], group[-1]) for group in groups.values()]
    stretched = [case for base in smoke for case in _stretched(base, machine)]
    cases = [*smoke, *tests, *timed, *stretched]
    return distinct([_interpretable(case) for case in cases] if machine.simulated else cases)


def _stretched(case: Case, machine: Machine) -> list[Case]:
    odd_width = case.width - _ODD_OFFSET if case.width > 2 * _ODD_OFFSET else case.width + 1
    many_rows = _MANY_ROWS_INTERPRETED if machine.simulated else _MANY_ROWS
    return [
        case.resized(rows=case.rows + 1 | 1, width=odd_width).moved(2).named("odd sizes, values off centre"),
        case.resized(rows=1).named("one row"),
        case.resized(rows=max(many_rows // _other_axes(case), _FEW_ROWS), width=_NARROW).named("many narrow rows"),
    ]


def _at_size_of(witness: Case, test: Case) -> Case:
    """A test's flags and dtypes at a size that reaches the edit."""
    rows = math.ceil(witness.rows * _other_axes(witness) / _other_axes(test))
    return test.resized(rows=rows, width=witness.width)


def _other_axes(case: Case) -> int:
    return case.main.elements // (case.rows * case.width)


def _runnable(case: Case, casebook: Casebook, machine: Machine) -> Case:
    if not machine.simulated:
        return case
    # The interpreter's GPU is smaller, so the same rows for each multiprocessor are fewer rows.
    rows = math.ceil(case.rows * INTERPRETED_MULTIPROCESSORS / machine.multiprocessors)
    return _interpretable(_thinned(case, casebook).resized(rows=rows))


def _thinned(case: Case, casebook: Casebook) -> Case:
    """Axes such as channels can't be shrunk safely, so where they are long a test's call takes the case's place."""
    tests = [test for test in casebook.tests if test.op == case.op]
    if _other_axes(case) <= _MOST_OTHER_AXES_INTERPRETED or not tests:
        return case
    return min(tests, key=lambda test: abs(_other_axes(test) - _FEW_ROWS)).resized(width=case.width)


def _shrunk(case: Case) -> Case:
    is_small = case.rows <= _FEW_ROWS or case.main.elements <= 16 * case.width
    return case if is_small else case.resized(rows=_FEW_ROWS)


def _interpretable(case: Case) -> Case:
    # Triton's interpreter computes garbage in bfloat16, without a word.
    return case.converted(HALF_PRECISION, "float32")
