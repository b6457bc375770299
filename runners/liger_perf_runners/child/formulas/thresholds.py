"""Looks for a value or a size at which an op changes its ways, far from those that it was traced at."""

import math
from collections.abc import Callable

from liger_perf_runners.child.formulas.example import Example, Shape
from liger_perf_runners.child.formulas.watching import Course, course_of

# Whether the formula, with its fitted constants, is that of a trace there.
HoldsAt = Callable[[Shape, dict[str, float]], bool]

# None equals another constant by chance.
LARGE, _SMALL, _NEGATIVE = 1234.567, 1.2345e-10, -0.3719
_MOST_BOUNDS, _LARGEST_TRACED = 16, 2**15


def number_with_one(example: Example, shape: Shape, marks: dict[str, float], holds_at: HoldsAt) -> str | None:
    usual = course_of(example, shape, marks)
    for name, real in ((each.name, each.value) for each in example.numbers if each.name in marks):
        # At these, a trace may differ only because PyTorch takes a short cut.
        courses = (course_of(example, shape, marks | {name: each}) for each in (real, 0.0, math.inf))
        if any(_differ(usual, each) for each in courses):
            return name
        if not all(holds_at(shape, marks | {name: each}) for each in (LARGE, _SMALL, _NEGATIVE)):
            return name
    return None


def shape_past_one(example: Example, shape: Shape, marks: dict[str, float], holds_at: HoldsAt) -> Shape | None:
    """A threshold is among the integers of the op's code."""
    usual = course_of(example, shape, marks)
    bounds = sorted(each for each in (usual.integers if usual else ()) if each > 0)[-_MOST_BOUNDS:]
    sizes = sorted({its for each in bounds for its in (each, each + 1, 2 * each)})
    for other in (example.shape, *(its for each in sizes for its in ((*shape[:-1], each), (each, *shape[1:])))):
        if _differ(usual, course_of(example, other, marks)):
            return other
    # `min(width, 1024)` changes only a constant. The width can still be split, and is no multiple of the rows.
    traced = [each for each in bounds if shape[-1] < each <= _LARGEST_TRACED][-1:]
    beyond = (its for each in traced for its in ((*shape[:-1], 24 * (each // 24 + 1)), (each + 1, *shape[1:])))
    return next((each for each in beyond if not holds_at(each, marks)), None)


def _differ(usual: Course | None, other: Course | None) -> bool:
    return usual is not None and other is not None and usual.calls != other.calls
