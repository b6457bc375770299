"""Cases made from a recorded one, as training makes them: its values, its arguments and its sequences of calls."""

from collections.abc import Iterator

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.cases.twist import SEVERAL_BACKWARDS, Twist
from liger_perf_workflows.judging.calls.sizing import Sizing
from liger_perf_workflows.judging.stress.stretches import odd_width
from liger_perf_workflows.judging.stress.twists import (
    axes_can_change,
    ignored_label,
    labels_of,
    may_be_one_row,
    twisted,
)

_A_SIZE = "16"


def with_every_flag(base: Case, sizing: Sizing) -> Iterator[Case]:
    """What a flag may change the answer to."""
    usual, half = sizing.typed(base), sizing.half(base)
    for twist in (Twist.TINY, Twist.ZEROS, Twist.TIES, Twist.NAN, Twist.MINUS_INFINITY, Twist.UNIT_UPSTREAM):
        yield twisted(usual, twist)
    yield twisted(usual, Twist.MASKED_UPSTREAM, 1)
    yield twisted(base.in_dtype("float16"), Twist.LARGE)
    yield from (twisted(half, twist) for twist in (Twist.CONFIDENT, Twist.MISTAKEN, Twist.OTHERS_IN_FP32))
    yield twisted(half, Twist.UPDATED)
    # In fp32: 16 bits would leave such values few digits, and their reference would share the original's cancellation.
    yield twisted(base.resized(width=odd_width(base)).in_dtype("float32"), Twist.NEGATIVE)
    if (renumbered := twisted(usual, Twist.OTHER_NUMBERS)).args != usual.args:
        yield renumbered
    if ignored_label(base) is not None:
        yield twisted(usual, Twist.ALL_IGNORED)
    yield from frozen_in_turn(usual)
    yield twisted(usual, Twist.RETAINED)


def with_some_flags(base: Case, sizing: Sizing) -> Iterator[Case]:
    """What the code around the flags decides."""
    usual, half = sizing.typed(base), sizing.half(base)
    for twist in (Twist.TWO_FORWARDS, Twist.CHECKPOINTED, *SEVERAL_BACKWARDS, Twist.CREATE_GRAPH):
        yield twisted(usual, twist)
    for twist in (Twist.LARGE, Twist.CONFIDENT, Twist.TRANSPOSED, Twist.STRIDED_UPSTREAM, Twist.INFINITE_UPSTREAM):
        yield twisted(usual, twist)
    yield twisted(usual, Twist.MASKED_UPSTREAM, 0)
    yield from (twisted(usual, Twist.SLICED, index) for index, shape in base.outline.shapes.items() if shape)
    for index, spec in base.floats.items():
        if len(base.floats) > 1:
            yield twisted(half, Twist.IN_FP32, index)
        if not spec.requires_grad:
            yield twisted(usual, Twist.TRAINED, index)
        if index != base.outline.main:
            yield twisted(usual, Twist.NAN, index)
            # A vocabulary is masked through the bias of the layer in front of its loss.
            yield from [twisted(usual, Twist.MINUS_INFINITY, index)] * (labels_of(base) is not None)
    yield twisted(base.in_dtype("float32"), Twist.AUTOCAST)
    yield (mixed := twisted(twisted(half, Twist.OTHERS_IN_FP32), Twist.AUTOCAST))
    yield twisted(mixed, Twist.UPDATED)
    if base.parameters and len((defaulted := twisted(usual, Twist.DEFAULTS)).args) < len(base.args):
        yield defaulted
    if axes_can_change(base):
        counts = (1, 2, 3, 4) if may_be_one_row(base) else (2, 3, 4)
        yield from (twisted(usual, Twist.AXES, count) for count in counts if count != len(base.main.shape))
    if len(base.main.shape) > 1:
        yield twisted(usual, Twist.NO_ROWS)


def with_one_output(base: Case) -> Iterator[Case]:
    """The recorded call doesn't say how many outputs there are, and it takes two inputs to have two worth trying."""
    if sum(spec.requires_grad for spec in base.tensors) > 1:
        yield from (twisted(base, Twist.ONE_OUTPUT, number) for number in (0, 1))


def with_words(base: Case, words: list[str]) -> Iterator[Case]:
    """A mode that no test asks for is known only by its name in the source. What they leave None may be a size."""
    for index, arg in enumerate(base.args):
        if isinstance(arg, str | None):
            tried = [*words, *[_A_SIZE] * (arg is None)]
            yield from (twisted(base, Twist.WORD, f"{index}.{word}") for word in tried if word != arg)


def across_blocks(base: Case, sizing: Sizing) -> Iterator[Case]:
    """For a row so wide that a kernel may go through it in several blocks, each of which sees only its own values."""
    usual = sizing.typed(base)
    yield from (twisted(usual, twist) for twist in (Twist.TIES, Twist.MASKED_START, Twist.CONFIDENT, Twist.LARGE))
    yield twisted(sizing.half(base), Twist.MISTAKEN)


def frozen_in_turn(base: Case) -> Iterator[Case]:
    trained = [index for index, spec in base.floats.items() if spec.requires_grad]
    if len(trained) > 1:
        yield from (twisted(base, Twist.FROZEN, index) for index in trained)
    if trained:
        yield twisted(base, Twist.ALL_FROZEN)
