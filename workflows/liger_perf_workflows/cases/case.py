"""A case is one call of the op, described well enough to make it again at another size."""

import math
from collections.abc import Iterable
from itertools import takewhile
from typing import Self, cast

from liger_perf_workflows.cases.size_relations import Axis, Outline, Ties, learn_ties
from liger_perf_workflows.cases.twist import SPECULATIVE, Twist
from liger_perf_workflows.record import Record

HALF_PRECISION = ("bfloat16", "float16")
MIXED = "mixed"


class TensorSpec(Record):
    shape: tuple[int, ...]
    dtype: str
    requires_grad: bool = False
    # The axes from outermost to innermost in memory, for a tensor that isn't contiguous.
    order: tuple[int, ...] | None = None
    # Evenly spaced quantiles of the recorded values: new values drawn from them are valid at any size.
    quantiles: tuple[float, ...] = ()
    # A short integer tensor is kept whole, since it may hold offsets.
    exact: tuple[int, ...] = ()
    # No row holds an integer twice, as with top-k indices. A kernel that stores through them would race.
    unrepeated: bool = False
    # A vector of integers in order, such as offsets.
    ascending: bool = False

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def is_integer(self) -> bool:
        return not self.is_float and "complex" not in self.dtype

    def could_index(self, size: int) -> bool:
        # Zeros and ones are a mask.
        return self.is_integer and bool(self.quantiles) and 1 < self.quantiles[-1] < size


class DtypeSpec(Record):
    dtype_name: str


class TupleSpec(Record):
    """A named tuple of the kernel's own."""

    type_name: str
    fields: tuple[bool | int | float | str, ...]


Argument = TensorSpec | DtypeSpec | TupleSpec | bool | int | float | str | tuple[int | float, ...] | None


class Parameter(Record):
    name: str
    is_required: bool = True
    default: Argument = None
    # The recorded call left it out. An op may return gradients only for the arguments that it was given.
    was_omitted: bool = False
    # False if its annotation names other types only.
    may_be_bool: bool = True


class Settings(Record):
    """The plain attributes of an object such as a model's configuration."""

    attributes: dict[str, bool | int | float | str | None]


class Wrapping(Record):
    """How to call a function or a module, where an op is called by position."""

    # For a module: what it is built from, and the names of its weights, which are the call's last arguments.
    built_from: dict[str, Argument | Settings] | None = None
    weights: tuple[str, ...] = ()


class ScriptPoint(Record):
    """Where in the benchmark script a case was recorded."""

    model: str | None
    x: int | float | str
    # The one that calls the op. A script may have other Liger providers.
    provider: str | None = None


class Case(Record):
    op: str
    args: tuple[Argument, ...]
    origin: str
    point: ScriptPoint | None = None
    # The main tensor's axis that grows with the script's batch or sequence, where the script shows one.
    row_axis: int | None = None
    ties: Ties | None = None
    # Names the recorded call that this one was made from.
    source: str = ""
    # One for each argument. A workspace from before they were recorded has none.
    parameters: tuple[Parameter, ...] = ()
    wrapping: Wrapping | None = None
    # Its flags or sizes are put together as no recorded call has them.
    is_invented: bool = False
    # In the order in which they were made, each with its detail.
    twists: tuple[str, ...] = ()
    # Its rows, width and dtype before them.
    untwisted: tuple[int, int, str] | None = None

    def __hash__(self) -> int:
        return hash(self.identity)

    def has(self, *twists: Twist) -> bool:
        return any(each.partition("=")[0] in twists for each in self.twists)

    def details(self, twist: Twist) -> list[str]:
        """One for each time that it was made; empty text where it has no detail."""
        return [detail for name, _, detail in (each.partition("=") for each in self.twists) if name == twist]

    def marked(self, twist: Twist, detail: object = None) -> Self:
        """Notes a twist. `stress.twists.twisted` also changes the arguments that it calls for."""
        twists = (*self.twists, twist.value if detail is None else f"{twist}={detail}")
        before = None if twist is Twist.SIZE else (self.rows, self.width, self.precision)
        return self.model_copy(update={"twists": twists, "untwisted": self.untwisted or before})

    def without(self, *twists: Twist) -> Self:
        """For those that leave the arguments as they are."""
        return self.model_copy(update={"twists": tuple(t for t in self.twists if t.partition("=")[0] not in twists)})

    @property
    def passed(self) -> int:
        """How many of its arguments a caller passes."""
        omitted = [
            each.was_omitted and arg == each.default for each, arg in zip(self.parameters, self.args, strict=False)
        ]
        return len(self.args) - len(list(takewhile(bool, reversed(omitted)))) * (len(omitted) == len(self.args))

    def name_of(self, index: int) -> str:
        return self.parameters[index].name if index < len(self.parameters) else f"argument {index + 1}"

    @property
    def is_speculative(self) -> bool:
        return self.is_invented or self.has(*SPECULATIVE)

    @property
    def floats(self) -> dict[int, TensorSpec]:
        return {index: arg for index, arg in enumerate(self.args) if isinstance(arg, TensorSpec) and arg.is_float}

    @property
    def tensors(self) -> list[TensorSpec]:
        return [arg for arg in self.args if isinstance(arg, TensorSpec)]

    @property
    def main(self) -> TensorSpec:
        return next((spec for spec in self.tensors if len(spec.shape) > 1), self.tensors[0])

    @property
    def width(self) -> int:
        return self.main.shape[-1] if self.main.shape else 1

    @property
    def rows(self) -> int:
        return max(self.main.shape[:-1], default=1) if self.row_axis is None else self.main.shape[self.row_axis]

    @property
    def rows_in_all(self) -> int:
        """Over every axis but the last."""
        return math.prod(self.main.shape[:-1])

    @property
    def has_half(self) -> bool:
        return self.has(Twist.AUTOCAST) or any(spec.dtype in HALF_PRECISION for spec in self.tensors)

    @property
    def precision(self) -> str:
        """The main tensor's dtype, unless only others are in 16 bits."""
        return MIXED if self.has_half and self.main.dtype not in HALF_PRECISION else self.main.dtype

    @property
    def is_huge(self) -> bool:
        return self.has(Twist.HUGE)

    @property
    def is_compiled(self) -> bool:
        return self.has(Twist.COMPILED)

    @property
    def outline(self) -> Outline:
        tensors = {index: arg for index, arg in enumerate(self.args) if isinstance(arg, TensorSpec)}
        leading = self.main.shape[:-1]
        longest = max(reversed(range(len(leading))), key=leading.__getitem__, default=None)
        return Outline(
            main=next(index for index, spec in tensors.items() if spec is self.main),
            row_axis=longest if self.row_axis is None else self.row_axis,
            shapes={index: spec.shape for index, spec in tensors.items()},
            integers={index: arg for index, arg in enumerate(self.args) if type(arg) is int},
            largest={i: spec.quantiles[-1] for i, spec in tensors.items() if spec.is_integer and spec.quantiles},
        )

    @property
    def label(self) -> str:
        sizes = [size for size in self.main.shape[:-1] if size != 1] or [1]
        return f"{'×'.join(map(str, [*sizes, self.width]))} {self.main.dtype}"

    @property
    def flags(self) -> str:
        """Everything about the call but its sizes and values."""
        return repr([self.op, *(_flag(arg) for arg in self.args), *filter(None, [self.wrapping])])

    @property
    def identity(self) -> str:
        return repr([self.flags, self.twists or None, *(spec.shape for spec in self.tensors)])

    def resized(self, rows: int | None = None, width: int | None = None) -> Self:
        new_rows, new_width = rows or self.rows, width or self.width
        if (new_rows, new_width) == (self.rows, self.width):
            return self
        both: tuple[tuple[Axis, int, int], ...] = (("rows", new_rows, self.rows), ("width", new_width, self.width))
        sizes = {axis: new for axis, new, old in both if new != old}
        ties = self.ties or learn_ties(self.outline, [self.outline])
        resized = self._with([self._resize(index, sizes, ties) for index in range(len(self.args))])
        # Whichever axis is now the longest, the rows are still where they were.
        return resized.model_copy(update={"ties": ties, "row_axis": self.outline.row_axis})

    def with_size(self, arg: int, axis: int, size: int) -> Self:
        """With another size of an axis that is neither rows nor width, or of an integer, and of all that go with it."""
        group = self.ties and self.ties.group_of(arg, axis)
        old, args = self.outline.sizes_of(arg)[axis], list(self.args)
        if size == old:
            return self
        for index, at in group.places if group else [(arg, axis)]:
            args[index] = _with_axis(args[index], at, size)
        for index in group.indices if group else ():
            spec = cast(TensorSpec, args[index])
            quantiles = tuple(value if value < 0 else value * size // old for value in spec.quantiles)
            args[index] = spec.model_copy(update={"quantiles": quantiles, "exact": ()})
        for index in group.divisors if group else ():
            args[index] = math.gcd(cast(int, args[index]), size)
        resized = self._with(args).model_copy(update={"row_axis": self.outline.row_axis})
        return resized.marked(Twist.SIZE, f"{arg}.{axis}.{size}")

    def in_dtype(self, dtype: str) -> Self:
        """Beside a main tensor in 16 bits, those in fp32 stay so. A dtype that is asked for as fp32 always does."""
        converted = self.converted(HALF_PRECISION, dtype)
        if self.main.dtype in HALF_PRECISION or dtype == "float32":
            return converted
        return self._with(
            [_convert(a, ("float32",), dtype) if isinstance(a, TensorSpec) else a for a in converted.args]
        )

    def converted(self, old: tuple[str, ...], new: str) -> Self:
        """The same call with each dtype of `old` replaced."""
        args = [_convert(arg, old, new) for arg in self.args]
        return self if tuple(args) == self.args else self._with(args)

    def revalued(self, index: int, quantiles: Iterable[float]) -> Self:
        changed = cast(TensorSpec, self.args[index]).model_copy(update={"quantiles": tuple(quantiles), "exact": ()})
        return self.with_argument(index, changed)

    def with_argument(self, index: int, value: Argument) -> Self:
        return self._with([value if place == index else arg for place, arg in enumerate(self.args)])

    def named(self, origin: str) -> Self:
        return self.model_copy(update={"origin": origin})

    def _with(self, args: list[Argument]) -> Self:
        return self.model_copy(update={"args": tuple(args), "point": None})

    def _resize(self, index: int, sizes: dict[Axis, int], ties: Ties) -> Argument:
        arg, own = self.args[index], [tie for tie in ties.sizes if tie.arg == index and tie.to in sizes]
        if not isinstance(arg, TensorSpec):
            return own[-1].size(sizes[own[-1].to]) if own else arg
        shape = list(arg.shape)
        for tie in own:
            shape[tie.axis] = tie.size(sizes[tie.to])
        # Negative integers mean "ignore", at any size.
        pairs = zip(arg.quantiles, self._resized_values(index, arg, sizes, ties), strict=True)
        quantiles = tuple(old if old < 0 else new for old, new in pairs)
        if (tuple(shape), quantiles) == (arg.shape, arg.quantiles):
            return arg
        return arg.model_copy(update={"shape": tuple(shape), "quantiles": quantiles, "exact": ()})

    def _resized_values(self, index: int, spec: TensorSpec, sizes: dict[Axis, int], ties: Ties) -> Iterable[float]:
        values, rows, width = spec.quantiles, sizes.get("rows", self.rows), sizes.get("width", self.width)
        if index in ties.row_offsets:
            return (value * rows // self.rows for value in values)
        if index in ties.row_indices:
            return values if rows == self.rows else (i * (rows - 1) // (len(values) - 1) for i in range(len(values)))
        # Labels that may index the width shrink with it. They grow only where they are known to.
        if spec.could_index(self.width) and (width < self.width or index in ties.labels):
            return (value * width // self.width for value in values)
        return values


class ScriptCases(Record):
    own: list[Case]
    by_model: dict[str, list[Case]] = {}
    # The script's names for the op's two axes.
    axes: dict[str, Axis] = {}
    # Its names for the op's further sizes, each as an argument's place and axis.
    further_axes: dict[str, tuple[int, int]] = {}
    # The script's other sizes, which don't reach the op.
    other_sizes: dict[str, int] = {}
    # False where the script times more than the op, such as a whole MLP.
    times_op_alone: bool = True
    # Why the script gave no call, where `own` is made from a test's instead.
    failure: str = ""


class RecordedCalls(Record):
    cases: list[Case]
    # Why the test file can't be read.
    failure: str = ""


class Casebook(Record):
    script: ScriptCases
    tests: list[Case]
    # A sentence, where the tests gave no call. No variant is then called right.
    untested: str = ""

    @property
    def every(self) -> list[Case]:
        return [*self.script.own, *(case for cases in self.script.by_model.values() for case in cases), *self.tests]


def distinct(cases: list[Case]) -> list[Case]:
    first: dict[str, Case] = {}
    for case in cases:
        first.setdefault(case.identity, case)
    return list(first.values())


def growing_axis(cases: list[Case]) -> int | None:
    """The one axis before the last whose size differs between the script's cases."""
    sizes = zip(*(case.main.shape[:-1] for case in cases), strict=False)
    growing = [axis for axis, its in enumerate(sizes) if len(set(its)) > 1]
    return growing[0] if len(growing) == 1 else None


def _with_axis(arg: Argument, axis: int, size: int) -> Argument:
    if not isinstance(arg, TensorSpec):
        return size
    return arg.model_copy(update={"shape": (*arg.shape[:axis], size, *arg.shape[axis + 1 :]), "exact": ()})


def _flag(arg: Argument) -> object:
    if isinstance(arg, TensorSpec):
        return arg.dtype, arg.requires_grad, arg.order, [size == 1 for size in arg.shape[:1]]
    return arg


def _convert(arg: Argument, old: tuple[str, ...], new: str) -> Argument:
    if isinstance(arg, TensorSpec) and arg.dtype in old:
        return arg.model_copy(update={"dtype": new})
    if isinstance(arg, DtypeSpec) and arg.dtype_name in old:
        return DtypeSpec(dtype_name=new)
    return arg
