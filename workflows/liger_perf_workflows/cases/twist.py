"""What can make a stress case unlike any call that was recorded, besides its size."""

from enum import StrEnum


class Twist(StrEnum):
    """Some take a detail, written `frozen=1`. Unless it says otherwise, that is the place of an argument."""

    # Another size than the rows and the width: an argument's place, its axis and the size, as in `0.1.128`.
    SIZE = "size"

    OFF_CENTRE = "off-centre"
    LARGE = "large-values"
    TINY = "tiny-values"
    NEGATIVE = "far-below-zero"
    # Its detail is a number that the variant compares with.
    AROUND = "values-around"
    OTHER_NUMBERS = "other-float-arguments"
    SOME_IGNORED = "some-labels-ignored"
    ALL_IGNORED = "all-labels-ignored"
    ZEROS = "exact-zeros"
    TIES = "equal-values"
    MINUS_INFINITY = "minus-infinity"
    MASKED_START = "a-row-that-starts-with-minus-infinity"
    NAN = "nan"
    CONFIDENT = "confident-and-right"
    MISTAKEN = "confident-and-wrong"

    FROZEN = "frozen"
    TRAINED = "trained"
    ALL_FROZEN = "all-frozen"
    IN_FP32 = "in-fp32"
    OTHERS_IN_FP32 = "other-inputs-in-fp32"
    AUTOCAST = "autocast"
    DEFAULTS = "default-arguments"
    # An argument's place, and a word that the changed files compare with or a size, as in `3.default`.
    WORD = "word"
    # Its detail is their number.
    AXES = "axes"
    NO_ROWS = "no-rows"

    SLICED = "sliced"
    TRANSPOSED = "transposed"
    STRIDED_UPSTREAM = "strided-upstream"
    UNIT_UPSTREAM = "upstream-of-ones"
    # Rows of 1 and of 0 in turn, as a mask of padding gives. Its detail is the first row's value.
    MASKED_UPSTREAM = "masked-upstream"
    INFINITE_UPSTREAM = "infinite-upstream"
    # Its detail counts the outputs that take a gradient. An op with fewer uses its last.
    ONE_OUTPUT = "only-output"
    CREATE_GRAPH = "create-graph"

    TWO_FORWARDS = "two-forwards"
    # An earlier call had other values in the very same tensors, as before an optimizer's step.
    UPDATED = "updated-in-place"
    CHECKPOINTED = "checkpointed"
    RETAINED = "retained-graph"
    RETAINED_AFTER_SCALING = "retained-graph-scaled-first"
    ACCUMULATED = "accumulated-gradients"

    COMPILED = "torch-compile"
    HUGE = "huge"


SEVERAL_BACKWARDS = (Twist.RETAINED, Twist.RETAINED_AFTER_SCALING, Twist.ACCUMULATED)
# A NaN that goes in has to come out, or a training loop can't see that a step has failed.
POISONED = (Twist.NAN, Twist.INFINITE_UPSTREAM)
# Where the original makes a NaN of these, a variant may do better.
SINGULAR = (Twist.ZEROS, Twist.TIES, Twist.MINUS_INFINITY, Twist.MASKED_START, Twist.NO_ROWS)
# Values on which two right versions of an op may differ.
EXTREME = (*POISONED, *SINGULAR, Twist.LARGE, Twist.TINY, Twist.NEGATIVE, Twist.AROUND, Twist.ALL_IGNORED)
# An op may well refuse these, so it is no finding that the original does.
SPECULATIVE = (
    *POISONED,
    *SINGULAR,
    *SEVERAL_BACKWARDS,
    Twist.AROUND,
    Twist.TRAINED,
    Twist.IN_FP32,
    Twist.OTHERS_IN_FP32,
    Twist.AUTOCAST,
    Twist.DEFAULTS,
    Twist.WORD,
    Twist.AXES,
    Twist.CREATE_GRAPH,
)
