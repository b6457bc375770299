"""Cases made from a recorded one, at the sizes where kernels go wrong."""

import random
from collections.abc import Collection, Iterator

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.cases.twist import Twist
from liger_perf_workflows.judging.calls.sizing import (
    FEW_ROWS,
    Sizing,
    elements,
    free_axes,
    implied_elements,
    other_axes,
    within_means,
)
from liger_perf_workflows.judging.stress.thresholds import new_thresholds, thresholds
from liger_perf_workflows.judging.stress.twists import ignored_label, twisted
from liger_perf_workflows.patch import Patch

# Takes a power of two to an odd number, so that masks matter and nothing is aligned.
_ODD_OFFSET = 27
NARROW, _MODERATE = 96, 1000
# Over the 65,535 programs that a grid's second axis can have.
_MANY_ROWS, _MANY_ROWS_INTERPRETED = 70_001, 41
_PAST_A_CHUNK, _VERY_NARROW = [2**power + 6 for power in range(2, 16)], 8
_SMALLEST_BLOCK, _LARGEST_BLOCK = 128, 65536
_MOST_THRESHOLDS = 8
_HIDDEN_SHAPES = 3
_HUGE_ELEMENTS = 2**31 + 2**22
_MOST_HUGE_TENSORS = 2.5


def odd(base: Case) -> Case:
    case = twisted(base.resized(rows=base.rows + 1 | 1, width=odd_width(base)), Twist.OFF_CENTRE)
    return (case if ignored_label(case) is None else twisted(case, Twist.SOME_IGNORED)).named("odd sizes")


def odd_width(base: Case) -> int:
    """A module is built for its width."""
    if base.wrapping or base.width % 2:
        return base.width
    return base.width - _ODD_OFFSET if base.width > 2 * _ODD_OFFSET else base.width + 1


def many_rows(base: Case, sizing: Sizing) -> Iterator[Case]:
    rows = max((_MANY_ROWS_INTERPRETED if sizing.interpreted else _MANY_ROWS) // other_axes(base), FEW_ROWS)
    yield within_means(base.resized(rows=rows, width=NARROW)).named("many narrow rows")
    if not sizing.interpreted:
        yield within_means(base.resized(rows=rows, width=min(base.width, _MODERATE))).named("very many rows")


def past_a_chunk(base: Case) -> list[Case]:
    """The rows are even, for an op that takes them in pairs."""
    return [base.resized(rows=rows).named("several chunks") for rows in _PAST_A_CHUNK]


def narrow_past_a_chunk(base: Case) -> Iterator[Case]:
    """Where chunks grow with the width, only narrow rows make several."""
    for width in (min(base.width, NARROW), _VERY_NARROW):
        yield from past_a_chunk(base.resized(width=width))


def sizes_of_one(base: Case) -> Iterator[Case]:
    yield base.resized(rows=1).named("one row")
    others = [base.with_size(*group.places[0], 1) for group in base.ties.others] if base.ties else []
    for case in (base.resized(width=1), *others):
        yield case.model_copy(update={"origin": "an axis of size 1", "is_invented": True})


def no_powers_of_two(base: Case) -> Iterator[Case]:
    """Each size then needs its mask, and still divides as it did, for an op that refuses an odd one."""

    def uneven(size: int) -> int:
        return size * 3 // 4 if size.bit_count() == 1 and size >= 8 else size

    groups = [group.places[0] for group in base.ties.others] if base.ties else []
    tied = {tie.arg for tie in base.ties.sizes} if base.ties else set()
    integers = [(index, 0) for index, value in base.outline.integers.items() if value > 0 and index not in tied]
    narrower = everywhere = odd_counts = base.resized(width=uneven(base.width))
    for arg, axis in (*groups, *integers):
        size = base.outline.sizes_of(arg)[axis]
        everywhere = everywhere.with_size(arg, axis, uneven(size))
        odd_counts = odd_counts.with_size(arg, axis, 3) if size in (2, 4) and (arg, axis) in groups else odd_counts
    for case in (narrower, everywhere, odd_counts):
        yield case.model_copy(update={"origin": "no power of two", "is_invented": True})


def block_edges(base: Case, widest: int) -> Iterator[Case]:
    """A full block, and one element more, for each power of two up to the widest call that was recorded."""
    block = _SMALLEST_BLOCK
    while block <= min(widest, _LARGEST_BLOCK):
        yield from (base.resized(FEW_ROWS, width).named("a block's edge") for width in (block, block + 1))
        block *= 2


def around(base: Case, patch: Patch, widest: int, sizing: Sizing) -> Iterator[Case]:
    """The source doesn't say which axis a threshold is for, so it is tried on both."""
    tried, new = thresholds(patch, sizing.multiprocessors), new_thresholds(patch, sizing.multiprocessors)
    for threshold in tried[: max(_MOST_THRESHOLDS, len(new))]:
        for size in range(threshold - 1, threshold + 2):
            # Very wide rows take long to compile, which only the patch's own thresholds are worth.
            if size <= 2 * widest + 1 or threshold in new:
                rows = max(base.rows * base.width // max(size, base.width), FEW_ROWS)
                yield base.resized(FEW_ROWS if sizing.interpreted else rows, size).named("at a threshold")
            width = base.width if size <= base.rows else min(base.width, NARROW)
            rows = -(-size // other_axes(base)) if size > threshold else max(size // other_axes(base), 1)
            yield base.resized(rows, width).named("at a threshold")


def around_on_other_axes(base: Case, sizes: Collection[int]) -> Iterator[Case]:
    for arg, axis in _beside_the_input(base):
        yield from (_along(base, arg, axis, size + more) for size in sorted(sizes) for more in (0, 1))


def as_long_as(witness: Case, test: Case, sizes: Collection[int]) -> Iterator[Case]:
    """The test's flags, just past those of the thresholds that one of the witness's other axes is past."""
    for arg, axis in sorted({*_beside_the_input(witness)} & {*_beside_the_input(test)}):
        if crossed := [size for size in sizes if size < witness.outline.sizes_of(arg)[axis]]:
            yield _along(test, arg, axis, max(crossed) + 1)


def _beside_the_input(case: Case) -> list[tuple[int, int]]:
    return [(arg, axis) for arg, axis in free_axes(case) if arg != case.outline.main]


def _along(base: Case, arg: int, axis: int, size: int) -> Case:
    small = base.resized(min(base.rows, 2 * FEW_ROWS), min(base.width, NARROW))
    return small.with_size(arg, axis, size).named("another size at a threshold")


def hidden_shapes(base: Case, seed: str) -> Iterator[Case]:
    """The seed is the diff's hash, so whoever wrote the diff couldn't know them."""
    chance = random.Random(seed)
    for _ in range(_HIDDEN_SHAPES):
        rows, width = (chance.randint(size // 2 + 1, size + size // 8 + 1) for size in (base.rows, base.width))
        yield base.resized(rows, width).named("drawn at random")


def far_apart(base: Case, sizing: Sizing) -> Iterator[Case]:
    """With offsets that need 64 bits. For the interpreter, with rows enough to see how many bits they get."""
    if sizing.interpreted:
        yield base.resized(rows=_MANY_ROWS_INTERPRETED // other_axes(base) + 1).named("many rows")
        return
    huge = base.resized(rows=-(-base.rows * _HUGE_ELEMENTS // base.main.elements)).in_dtype("bfloat16")
    if max(elements(huge), implied_elements(huge)) <= _MOST_HUGE_TENSORS * _HUGE_ELEMENTS:
        yield twisted(huge, Twist.HUGE).named("over 2³¹ elements")
