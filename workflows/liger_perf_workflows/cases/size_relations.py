"""Learns from all recorded calls which sizes go with the rows or the width, so that a call can be resized."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from liger_perf_workflows.cases.formula import MOST_PARTS
from liger_perf_workflows.record import Record

Axis = Literal["rows", "width"]

# Tests often make two independent sizes equal, so a tie has to hold in most calls.
_AGREEMENT = 0.5
# Two axes of the main tensor are one size, as in attention scores, only if they nearly always agree.
_AGREEMENT_WITHIN_MAIN = 0.9


class Tie(Record):
    """An axis of a tensor argument, or an integer argument, whose size is a multiple of the rows or the width."""

    arg: int
    axis: int
    to: Axis
    factor: float = 1

    def size(self, followed: int) -> int:
        return max(int(round(followed * self.factor, 6)), 1)


class SizeGroup(Record):
    """Axes and integer arguments that are one size, other than the rows and the width."""

    # Each as an argument's place and an axis.
    places: tuple[tuple[int, int], ...]
    # The arguments whose values index it, and the integer ones that always divide it.
    indices: tuple[int, ...] = ()
    divisors: tuple[int, ...] = ()


class Ties(Record):
    sizes: tuple[Tie, ...]
    # The arguments whose values index the width.
    labels: tuple[int, ...] = ()
    # Those whose values index the rows, and those that are offsets from the first row to past the last.
    row_indices: tuple[int, ...] = ()
    row_offsets: tuple[int, ...] = ()
    others: tuple[SizeGroup, ...] = ()

    def group_of(self, arg: int, axis: int) -> SizeGroup | None:
        return next((group for group in self.others if (arg, axis) in group.places), None)


@dataclass(frozen=True)
class Outline:
    """A call's sizes, by argument."""

    main: int
    row_axis: int | None
    shapes: dict[int, tuple[int, ...]]
    integers: dict[int, int]
    # The largest value of each integer tensor.
    largest: dict[int, float]

    @property
    def main_shape(self) -> tuple[int, ...]:
        return self.shapes[self.main]

    @property
    def rows(self) -> int:
        return 1 if self.row_axis is None else self.main_shape[self.row_axis]

    def sizes_of(self, arg: int) -> tuple[int, ...]:
        return (self.integers[arg],) if arg in self.integers else self.shapes.get(arg, ())


Factor = Callable[[Outline], float]


def learn_ties(call: Outline, calls: list[Outline]) -> Ties:
    """`calls` are all that were recorded of the same op, this one included."""
    if not call.main_shape:
        return Ties(sizes=())
    alike = [each for each in calls if (each.main, len(each.main_shape)) == (call.main, len(call.main_shape))]
    followed: dict[Axis, int] = {} if call.row_axis is None else {"rows": call.row_axis}
    followed["width"] = len(call.main_shape) - 1
    ties = []
    for arg in (*call.shapes, *call.integers):
        for axis in range(len(call.sizes_of(arg))):
            found = [tie for to, at in followed.items() if (tie := _tie(call, alike, arg, axis, to, at))]
            if arg == call.main or len(found) < 2:
                ties += [tie for _, tie in found]
            else:
                # A square call alone can't tell. There, a last axis of floats is the width and any other the rows.
                is_last = axis == len(call.sizes_of(arg)) - 1 and arg not in call.largest
                ties.append(max(found, key=lambda each: (each[0], (each[1].to == "width") == is_last))[1])
    learnt = Ties(
        sizes=tuple(ties),
        labels=tuple(arg for arg in call.largest if _indexes_width(arg, calls)),
        row_indices=tuple(arg for arg in call.shapes if _follows_rows(arg, calls, lambda top, n: n / 2 <= top < n)),
        row_offsets=tuple(arg for arg in call.shapes if _follows_rows(arg, calls, operator.eq)),
    )
    return learnt.model_copy(update={"others": tuple(_other_sizes(call, alike, learnt))})


def _other_sizes(call: Outline, calls: list[Outline], ties: Ties) -> Iterator[SizeGroup]:
    def seen(*places: tuple[int, int]) -> set[tuple[int, ...]]:
        alike = (each for each in calls if all(len(each.sizes_of(arg)) == len(call.sizes_of(arg)) for arg, _ in places))
        return {tuple(each.sizes_of(arg)[axis] for arg, axis in places) for each in alike}

    def is_one_size(first: tuple[int, int], second: tuple[int, int]) -> bool:
        agreeing = [a for a, b in seen(first, second) if a == b]
        # An integer that equals a size has to be seen to vary with it.
        believable = len(agreeing) > (second[0] in call.integers) and first[0] != second[0]
        is_equal = call.sizes_of(first[0])[first[1]] == call.sizes_of(second[0])[second[1]]
        return is_equal and believable and len(agreeing) > _AGREEMENT * len(seen(first, second))

    tied = {(tie.arg, tie.axis) for tie in ties.sizes}
    free = [(arg, axis) for arg in (*call.shapes, *call.integers) for axis in range(len(call.sizes_of(arg)))]
    free = [place for place in free if place not in tied]
    unexplained = call.largest.keys() - {*ties.labels, *ties.row_indices, *ties.row_offsets}
    while free and free[0][0] in call.shapes:
        first, size = free[0], call.shapes[free[0][0]][free[0][1]]
        places = [first, *(place for place in free[1:] if is_one_size(first, place))]
        free = [place for place in free if place not in places]
        pairs = {arg: seen(first, (arg, 0)) for arg, _ in free if arg in call.integers}
        yield SizeGroup(
            places=tuple(places),
            indices=tuple(arg for arg in sorted(unexplained) if 1 < call.largest[arg] < size <= 8 * call.largest[arg]),
            divisors=tuple(
                arg
                for arg, its in pairs.items()
                if len({b for _, b in its}) > 2 and all(b > 0 and a % b == 0 for a, b in its)
            ),
        )


def _tie(call: Outline, calls: list[Outline], arg: int, axis: int, to: Axis, at: int) -> tuple[float, Tie] | None:
    """With the share of calls that agree."""
    if (arg, axis) == (call.main, at):
        return 1, Tie(arg=arg, axis=axis, to=to)
    calls = [each for each in calls if len(each.sizes_of(arg)) == len(call.sizes_of(arg))]
    for plain, factor in _factors(call, at):

        def observed(each: Outline, factor: Factor = factor) -> tuple[int, int, bool]:
            size, followed = each.sizes_of(arg)[axis], each.main_shape[at]
            return followed, size, size == round(followed * factor(each), 6)

        seen = set(map(observed, calls))
        agreeing = [followed for followed, _, agrees in seen if agrees]
        share = len(agreeing) / len(seen)
        # Equal sizes of two tensors are a tie until refuted. Anything less plain has to be seen to vary.
        believable = (plain and arg != call.main and arg in call.shapes) or len(set(agreeing)) > 2 - plain
        if observed(call)[2] and believable and share > (_AGREEMENT_WITHIN_MAIN if arg == call.main else _AGREEMENT):
            return share, Tie(arg=arg, axis=axis, to=to, factor=factor(call))
    return None


def _factors(call: Outline, at: int) -> Iterator[tuple[bool, Factor]]:
    """Each with whether it is plain equality."""

    def other_axis(axis: int) -> Factor:
        return lambda each: each.main_shape[axis]

    def one_part_of(parts: int) -> Factor:
        return lambda _: 1 / parts

    yield True, lambda _: 1
    most_parts = MOST_PARTS if at == len(call.main_shape) - 1 else 2
    yield from ((False, one_part_of(parts)) for parts in range(2, most_parts + 1))
    yield from ((False, other_axis(axis)) for axis in range(len(call.main_shape)) if axis != at)


def _indexes_width(arg: int, calls: list[Outline]) -> bool:
    shares = [each.largest[arg] / each.main_shape[-1] for each in calls if arg in each.largest and each.main_shape]
    return sum(0.5 <= share < 1 for share in shares) > _AGREEMENT * len(shares)


def _follows_rows(arg: int, calls: list[Outline], fits: Callable[[float, int], bool]) -> bool:
    """Whether the argument's largest value fits the rows, at more than one size."""
    seen = {(each.largest[arg], each.rows) for each in calls if arg in each.largest}
    agreeing = [largest for largest, rows in seen if fits(largest, rows)]
    return len(set(agreeing)) > 1 and len(agreeing) > _AGREEMENT * len(seen) and not _indexes_width(arg, calls)
