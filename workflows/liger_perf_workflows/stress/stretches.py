"""Cases made from a recorded one, at the sizes and values where kernels go wrong."""

import random
from collections.abc import Iterator

from liger_perf_workflows.cases import HALF_PRECISION, Case, Twist
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.stress.sizing import FEW_ROWS, Sizing, elements, implied_elements, other_axes
from liger_perf_workflows.stress.thresholds import new_thresholds, thresholds
from liger_perf_workflows.stress.twists import twisted

# Takes a power of two to an odd number, so that masks matter and nothing is aligned.
_ODD_OFFSET = 27
_NARROW, _MODERATE = 96, 1000
# Over the 65,535 programs that a grid's second axis can have.
_MANY_ROWS, _MANY_ROWS_INTERPRETED = 70_001, 41
_SMALLEST_BLOCK, _LARGEST_BLOCK = 128, 65536
_MOST_THRESHOLDS = 8
_HIDDEN_SHAPES = 3
_HUGE_ELEMENTS = 2**31 + 2**22
_MOST_HUGE_TENSORS = 2.5
_VALUES_AND_LAYOUTS = (Twist.LARGE, Twist.TINY, Twist.SLICED, Twist.TRANSPOSED, Twist.UNIT_UPSTREAM)


def odd_sizes(base: Case, sizing: Sizing) -> Iterator[Case]:
    rows = max((_MANY_ROWS_INTERPRETED if sizing.interpreted else _MANY_ROWS) // other_axes(base), FEW_ROWS)
    yield twisted(base.resized(rows=base.rows + 1 | 1, width=_odd_width(base)), Twist.OFF_CENTRE).named("odd sizes")
    yield base.resized(rows=1).named("one row")
    yield base.resized(rows=rows, width=_NARROW).named("many narrow rows")
    if not sizing.interpreted:
        yield base.resized(rows=rows, width=min(base.width, _MODERATE)).named("very many rows")


def block_edges(base: Case, widest: int) -> Iterator[Case]:
    """A full block, and one element more, for each power of two up to the widest call that was recorded."""
    block = _SMALLEST_BLOCK
    while block <= min(widest, _LARGEST_BLOCK):
        yield from (base.resized(FEW_ROWS, width).named("a block's edge") for width in (block, block + 1))
        block *= 2


def around(base: Case, patch: Patch, widest: int, sizing: Sizing) -> Iterator[Case]:
    """The source doesn't say which axis a threshold is for, so it is tried on both."""
    tried, new = thresholds(patch, sizing.multiprocessors), new_thresholds(patch, sizing.multiprocessors)
    for threshold, size in ((each, each + step) for each in tried[:_MOST_THRESHOLDS] for step in (-1, 0, 1)):
        # Very wide rows take long to compile, which only the patch's own thresholds are worth.
        if size <= 2 * widest or (threshold in new and threshold <= _LARGEST_BLOCK):
            rows = FEW_ROWS if sizing.interpreted else max(base.rows * base.width // max(size, base.width), FEW_ROWS)
            yield base.resized(rows, size).named("at a threshold")
        width = base.width if size <= base.rows else min(base.width, _NARROW)
        yield base.resized(max(size // other_axes(base), 1), width).named("at a threshold")


def hidden_shapes(base: Case, seed: str) -> Iterator[Case]:
    """The seed is the diff's hash, so whoever wrote the diff couldn't know them."""
    chance = random.Random(seed)
    for _ in range(_HIDDEN_SHAPES):
        rows, width = (chance.randint(size // 2 + 1, size + size // 8 + 1) for size in (base.rows, base.width))
        yield base.resized(rows, width).named("drawn at random")


def values_and_layouts(base: Case, sizing: Sizing) -> Iterator[Case]:
    small = base.resized(rows=min(base.rows, FEW_ROWS)) if sizing.interpreted else base
    yield from (twisted(small, twist).named("stretched") for twist in _VALUES_AND_LAYOUTS)
    # In fp32: 16 bits would leave such values few digits, and their reference would share the original's cancellation.
    odd = small.resized(rows=min(small.rows, _NARROW), width=_odd_width(base)).converted(HALF_PRECISION, "float32")
    yield twisted(odd, Twist.NEGATIVE).named("stretched")
    if (renumbered := twisted(small, Twist.OTHER_NUMBERS)).args != small.args:
        yield renumbered.named("stretched")


def gpu_only(base: Case) -> Iterator[Case]:
    yield twisted(base, Twist.COMPILED).named("stretched")
    huge = base.resized(rows=-(-base.rows * _HUGE_ELEMENTS // base.main.elements)).converted(("float32",), "bfloat16")
    if max(elements(huge), implied_elements(huge)) <= _MOST_HUGE_TENSORS * _HUGE_ELEMENTS:
        yield twisted(huge, Twist.HUGE).named("over 2³¹ elements")


def _odd_width(base: Case) -> int:
    return base.width - _ODD_OFFSET if base.width > 2 * _ODD_OFFSET else base.width + 1
