"""A case is one call of the op, described well enough to make it again at another size."""

import math
from typing import Literal, Self

from liger_perf_workflows.record import Record

HALF_PRECISION = ("bfloat16", "float16")

Axis = Literal["rows", "width"]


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

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


class DtypeSpec(Record):
    dtype_name: str


Argument = TensorSpec | DtypeSpec | bool | int | float | str | tuple[int | float, ...] | None


class ScriptPoint(Record):
    """Where in the benchmark script a case was recorded."""

    model: str | None
    x: int | float | str


class Case(Record):
    op: str
    args: tuple[Argument, ...]
    origin: str
    point: ScriptPoint | None = None
    # The main tensor's axis that grows with the script's batch or sequence, where the script shows one.
    row_axis: int | None = None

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
    def label(self) -> str:
        sizes = [size for size in self.main.shape[:-1] if size != 1] or [1]
        return f"{'×'.join(map(str, [*sizes, self.width]))} {self.main.dtype}"

    @property
    def flags(self) -> str:
        """Everything about the call but its sizes and values."""
        return repr([self.op, *(_flag(arg) for arg in self.args)])

    @property
    def identity(self) -> str:
        return repr([self.flags, *(spec.shape for spec in self.tensors)])

    def resized(self, rows: int | None = None, width: int | None = None) -> Self:
        new_rows, new_width = rows or self.rows, width or self.width
        if (new_rows, new_width) == (self.rows, self.width):
            return self
        return self._with([self._resize(arg, new_rows, new_width) for arg in self.args])

    def converted(self, old: tuple[str, ...], new: str) -> Self:
        """The same call with each dtype of `old` replaced."""
        args = [_convert(arg, old, new) for arg in self.args]
        return self if tuple(args) == self.args else self._with(args)

    def moved(self, spreads: float) -> Self:
        """The main tensor's values, shifted by that many times their own spread."""
        values = self.main.quantiles
        if not values or not self.main.is_float:
            return self
        shift = spreads * (values[len(values) * 3 // 4] - values[len(values) // 4])
        moved = self.main.model_copy(update={"quantiles": tuple(value + shift for value in values)})
        return self._with([moved if arg is self.main else arg for arg in self.args])

    def named(self, origin: str) -> Self:
        return self.model_copy(update={"origin": origin})

    def _with(self, args: list[Argument]) -> Self:
        return self.model_copy(update={"args": tuple(args), "point": None})

    def _resize(self, arg: Argument, rows: int, width: int) -> Argument:
        if not isinstance(arg, TensorSpec) or not arg.shape:
            return arg
        shape = list(arg.shape)
        has_width = arg.is_float and shape[-1] == self.width
        if has_width:
            shape[-1] = width
        # Labels and one-dimensional tensors may end in the rows.
        axes = list(range(len(shape) - (has_width or (arg.is_float and len(shape) > 1))))[::-1]
        if self.row_axis is not None and len(shape) == len(self.main.shape):
            axes = [self.row_axis]
        if (axis := next((axis for axis in axes if arg.shape[axis] == self.rows), None)) is not None:
            shape[axis] = rows
        quantiles = arg.quantiles
        if not arg.is_float and quantiles and quantiles[-1] < self.width:
            # Labels index the width. Negative ones mean "ignore" and stay.
            quantiles = tuple(value if value < 0 else value * width // self.width for value in quantiles)
        return arg.model_copy(update={"shape": tuple(shape), "quantiles": quantiles, "exact": ()})


class ScriptCases(Record):
    own: list[Case]
    by_model: dict[str, list[Case]] = {}
    # The script's names for the op's two axes.
    axes: dict[str, Axis] = {}
    # The script's other sizes, which don't reach the op.
    other_sizes: dict[str, int] = {}
    # False where the script times more than the op, such as a whole MLP.
    times_op_alone: bool = True


class RecordedCalls(Record):
    cases: list[Case]


class Casebook(Record):
    script: ScriptCases
    tests: list[Case]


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
