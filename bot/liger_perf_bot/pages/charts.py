"""Lays out a series' charts, in percent of their width and height, for the template to draw as SVG.

Measurements are evenly spaced, since checks come in bursts and are skipped while nothing changes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import pairwise

from liger_perf_bot.history.reading import Course
from liger_perf_bot.pages.rendering import day
from liger_perf_bot.store.history_tables import Point
from liger_perf_workflows.judging import wording

MOST_DOTS = 60
MOST_COLUMNS = 400
_MOST_MARKS = 40
_STEPS_DOTTED = 10
_DATES = 3


@dataclass(frozen=True)
class Label:
    place: float
    words: str


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    words: str
    commit: str


@dataclass(frozen=True)
class Chart:
    title: str
    # For a reader who can't see it.
    summary: str
    line: str
    dots: list[Dot]
    levels: list[Label]
    limit: float | None


@dataclass(frozen=True)
class Charts:
    each: list[Chart]
    dates: list[Label]
    # Where the toolchain changed, and to what. Only the newest, if there are many.
    marks: list[Label]


def of(course: Course, profiled: Point | None) -> Charts:
    count, toolchain = len(course.at), course.toolchain
    changes = [index for index in range(1, count) if toolchain[index] != toolchain[index - 1]]
    dated = sorted({round(step * (count - 1) / (_DATES - 1)) for step in range(_DATES)})
    limits = (profiled.forward_limit_us, profiled.backward_limit_us) if profiled else (None, None)
    megabytes = [each / 2**20 for each in course.peak_bytes]
    return Charts(
        each=[
            _chart("Forward", "µs", course.forward_us, course, limits[0], wording.microseconds),
            _chart("Backward", "µs", course.backward_us, course, limits[1], wording.microseconds),
            _chart("Peak memory", "MB", megabytes, course, None, lambda value: f"{value:,.1f} MB"),
        ],
        dates=[Label(_x(index, count), day(course.at[index])) for index in dated],
        marks=[
            Label(_x(index - 0.5, count), f"{day(course.at[index])}: {toolchain[index]}")
            for index in changes[-_MOST_MARKS:]
        ],
    )


def _chart(
    title: str,
    unit: str,
    values: Sequence[float],
    course: Course,
    limit: float | None,
    written: Callable[[float], str],
) -> Chart:
    count, least, most = len(values), min(values), max(values)
    levels = _levels(min(least, limit or least), max(most, limit or most))

    def y(value: float) -> float:
        return round(100 * (levels[-1] - value) / (levels[-1] - levels[0]), 2)

    def dot(index: int) -> Dot:
        words = f"{day(course.at[index])}, {course.commit[index][:7]}: {written(values[index])}"
        return Dot(_x(index, count), y(values[index]), words, course.commit[index])

    # In a long history, the last and those that made the largest steps.
    steps = nlargest(_STEPS_DOTTED, range(1, count), key=lambda index: abs(values[index] - values[index - 1]))
    dotted = range(count) if count <= MOST_DOTS else sorted({*steps, count - 1})
    return Chart(
        title=f"{title}, {unit}",
        summary=f"{title}: from {written(values[0])} to {written(values[-1])}, and {written(most)} at most",
        line=" ".join(f"{_x(index, count)},{y(values[index])}" for index in _extremes(values)),
        dots=list(map(dot, dotted)),
        levels=[Label(y(level), f"{level:,.6g}") for level in levels],
        limit=y(limit) if limit else None,
    )


def _x(index: float, count: int) -> float:
    return round(1 + 98 * index / (count - 1), 2) if count > 1 else 50


def _extremes(values: Sequence[float]) -> list[int]:
    """The indices of each column's least and most, so that thinning a long history hides no spike."""
    count, kept = len(values), set[int]()
    for start, end in pairwise(sorted({count * column // MOST_COLUMNS for column in range(MOST_COLUMNS + 1)})):
        column = values[start:end]
        kept |= {start + column.index(min(column)), start + column.index(max(column))}
    return sorted(kept | {0, count - 1})


def _levels(low: float, high: float) -> list[float]:
    """Round figures that span the range. It is at least a fifth of the value, so that noise doesn't look like news."""
    middle, half = (low + high) / 2, max((high - low) / 2 * 1.1, high / 10, 0.01)
    magnitude = 10 ** math.floor(math.log10(half / 2))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= half / 2)
    first, last = max(math.floor((middle - half) / step), 0), math.ceil((middle + half) / step)
    return [step * index for index in range(first, last + 1)]
