"""An op's formula for any sizes and numbers. One trace has them all as constants, so there are several."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from liger_perf_runners.child.formulas import fitting, thresholds
from liger_perf_runners.child.formulas.example import Example, Shape, evaluated
from liger_perf_runners.child.formulas.graph import Beyond, Graph, Split
from liger_perf_runners.child.formulas.loading import is_the_ops
from liger_perf_runners.child.formulas.tracing import trace
from liger_perf_workflows.cases.formula import Formula, Kind, Port

# Each can be split into two, three or four parts, and no part is as long as the rows.
WIDTHS = (96, 168, 312, 120)
_LEADING, _OTHER_LEADING = (3, 5, 7, 2), (11, 13, 17)
_STEPS = (1.03, 1.07, 1.11)
_HALVES = (torch.bfloat16, torch.float16)
_LIMITS_OF_A_DTYPE = ("eps", "tiny", "min", "max")


class _Pinned(Exception):
    """These numbers decide more than a constant."""


def _compared(name: str) -> Callable[..., Any]:
    def compare(number: "_Watched", *other: Any) -> Any:
        if is_the_ops(sys._getframe(1).f_code.co_filename):
            raise _Pinned(number.name)
        return getattr(float, name)(number, *other)

    return compare


class _Watched(float):
    """A branch on a number could go another way at a value that no trace has."""

    name: str
    __lt__, __le__, __gt__, __ge__ = map(_compared, ("__lt__", "__le__", "__gt__", "__ge__"))
    __eq__, __ne__, __bool__ = map(_compared, ("__eq__", "__ne__", "__bool__"))
    __hash__ = float.__hash__


@dataclass(frozen=True)
class _Trace:
    formula: Formula
    numbers: dict[int, float]
    point: dict[str, float]

    def is_like(self, other: "_Trace") -> bool:
        return self.formula == other.formula

    @property
    def steps(self) -> list[object]:
        """Without the names and the order of additions, which differ where a cast makes a new tensor."""
        terms: list[list[int]] = []
        found: list[object] = []
        for node in self.formula.nodes:
            if node.op == "add":
                terms.append(sorted(term for each in node.args for term in terms[each]))
            else:
                found.append((node.op, [terms[each] for each in node.args]))
                terms.append([len(found)])
        ports = (*self.formula.outputs, *self.formula.gradients)
        return [*found, *([terms[each] for each in port.nodes] for port in ports)]


def small_shape(axes: int, width: int = WIDTHS[0]) -> Shape:
    return (*_LEADING[: axes - 1], width)


@dataclass
class Derivation:
    example: Example
    # The numbers that have to keep their values.
    pinned: set[str] = field(default_factory=set)
    parts: int = 1
    _interleaved: bool = False

    def formula(self) -> Formula:
        if not 1 < len(self.example.shape) <= len(_LEADING) + 1:
            raise Beyond(
                "Its example's first input needs two to five axes, so that its rows can be told from its width."
            )
        try:
            return self._settled()
        except Beyond:
            # Its own value may switch off what is in the way, as a dropout of 0 does.
            for name in self._marks:
                with suppress(Beyond, RuntimeError, ValueError):
                    found = (other := Derivation(self.example, self.pinned | {name}))._settled()
                    self.pinned, self.parts, self._interleaved = other.pinned, other.parts, other._interleaved
                    return found
            raise

    def _settled(self) -> Formula:
        while True:
            try:
                return self._with_layouts(self._fitted())
            except Split as split:
                self.parts, self._interleaved = split.parts, split.interleaved
            except _Pinned as numbers:
                self.pinned.update(numbers.args)

    def takes_any_axes(self, formula: Formula) -> bool:
        other = Derivation(replace(self.example, shape=(2, *self.example.shape)), set(self.pinned))
        with suppress(Exception):
            return other.formula() == formula
        return False

    def is_unmoved_by(self, argument: str, value: float) -> bool:
        """Whether the constructor's float reaches the op only through the numbers."""
        usual, others = self._trace(self._shape, self._marks), []
        for other in (0.5 * value or 0.5, 0.0, thresholds.LARGE):
            try:
                others.append(self._trace(self._shape, self._marks, built={argument: other}))
            except (ValueError, AssertionError, ZeroDivisionError):
                continue  # The constructor refuses it.
            except Exception:
                return False
        return bool(others) and all(each.is_like(usual) and each.numbers == usual.numbers for each in others)

    @property
    def _shape(self) -> Shape:
        return small_shape(len(self.example.shape))

    @property
    def _marks(self) -> dict[str, float]:
        """Values that are in the order of the real ones, and that nothing treats specially."""
        free = sorted(
            (each for each in self.example.numbers if each.name not in self.pinned), key=lambda each: abs(each.value)
        )
        return {each.name: math.copysign(0.21 * 1.31**rank, each.value) for rank, each in enumerate(free)}

    def _fitted(self) -> Formula:
        shape, marks = self._shape, self._marks
        traces = [base := self._trace(shape, marks)]
        for name, (its_shape, its_marks) in self._neighbours():
            if not (other := self._trace(its_shape, its_marks)).is_like(base):
                raise _Pinned(name) if name in marks else Beyond(f"It computes something else with other {name}.")
            traces.append(other)
        if not (evaluating := self._trace(shape, marks, is_training=False)).is_like(base) or repr(
            evaluating.numbers
        ) != repr(base.numbers):
            raise Beyond("It computes something else in evaluation than in training.")
        self._pin_exponents(base)
        points, nodes, limits = (
            [each.point for each in traces],
            list(base.formula.nodes),
            self._limits_of_the_dtype(base),
        )
        for index in base.numbers:
            values = [each.numbers[index] for each in traces]
            if (code := limits.get(index) or fitting.fitted(points, values)) is None:
                if numbers := marks.keys() & fitting.depends_on(points, values):
                    raise _Pinned(*numbers)
                raise Beyond("It has a constant that follows from its sizes in a way that the generator can't write.")
            nodes[index] = nodes[index].model_copy(update={"text": code})
        codes = {index: nodes[index].text for index in base.numbers if index not in limits}

        def holds_at(its_shape: Shape, its_marks: dict[str, float]) -> bool:
            # PyTorch refuses some values too.
            with suppress(ArithmeticError, ValueError, RuntimeError, AssertionError, TypeError):
                far = self._trace(its_shape, its_marks)
                return far.is_like(base) and all(fitting.gives(c, far.point, far.numbers[e]) for e, c in codes.items())
            return True

        if number := thresholds.number_with_one(self.example, shape, marks, holds_at):
            raise _Pinned(number)
        if where := thresholds.shape_past_one(self.example, shape, marks, holds_at):
            raise Beyond(f"It branches on a size: it computes something else for the shape {where}.")
        return base.formula.model_copy(update={"nodes": nodes})

    def _neighbours(self) -> Iterator[tuple[str, tuple[Shape, dict[str, float]]]]:
        """One thing changed at a time, and last all of them."""
        (*leading, width), marks = self._shape, self._marks
        yield from (("widths", ((*leading, each), marks)) for each in WIDTHS[1:3])
        yield "rows", ((_OTHER_LEADING[0], *leading[1:], width), marks)
        yield "rows", ((*leading[:-1], _OTHER_LEADING[1], width), marks)
        for name in marks:
            yield from ((name, (self._shape, marks | {name: marks[name] * step})) for step in _STEPS[:2])
        yield (
            "sizes",
            ((_OTHER_LEADING[2], *leading[1:], WIDTHS[3]), {name: its * _STEPS[2] for name, its in marks.items()}),
        )

    def _pin_exponents(self, base: _Trace) -> None:
        """A square is far quicker than any power."""
        real = {each.name: each.value for each in self.example.numbers if each.value in (1, 2)}
        exponents = {base.numbers.get(each.args[1]) for each in base.formula.nodes if each.op == "pow"}
        if names := [name for name, its in self._marks.items() if name in real and its in exponents]:
            raise _Pinned(*names)

    def _limits_of_the_dtype(self, base: _Trace) -> dict[int, str]:
        """The numbers that are such a limit. In all else the op has to be the same in each dtype."""
        found: dict[int, str] = {}
        for dtype in _HALVES:
            try:
                half = self._trace(self._shape, self._marks, dtype=dtype)
            except RuntimeError:
                continue  # PyTorch doesn't run it in that dtype.
            another = Beyond(f"It computes something else in {str(dtype)[6:]} than in float32.")
            if half.steps != base.steps:
                raise another
            for (index, value), in_half in zip(base.numbers.items(), half.numbers.values(), strict=True):
                rounded = torch.tensor(value, dtype=torch.float64).to(dtype).item()
                if limit := _limit_of_the_dtype(value, in_half, dtype):
                    found[index] = limit
                elif repr(in_half) not in (repr(value), repr(rounded)):
                    raise another
        return found

    def _trace(
        self,
        shape: Shape,
        marks: dict[str, float],
        is_training: bool = True,
        dtype: Any = torch.float32,
        built: Mapping[str, float] | None = None,
    ) -> _Trace:
        example, graph, watched = self.example, Graph(shape, self.parts, self._interleaved), {}
        for name, value in marks.items():
            watched[name] = _Watched(value)
            watched[name].name = name
        model, tensors = example.build(shape, **built or {}).train(is_training), example.drawn(shape, dtype)
        inputs = {each.name: tensors[each.name].requires_grad_(each.is_trained) for each in example.tensors}
        formula = trace(graph, lambda its: example.call(model, its, watched), inputs)
        return _Trace(formula, graph.numbers, marks | {"n_rows": math.prod(shape[:-1]), "n_cols": graph.width})

    def _with_layouts(self, formula: Formula) -> Formula:
        example, shape = self.example, self._shape
        floats = [each.name for each in example.tensors if each.is_float]

        def results(*widened: str) -> list[torch.Tensor]:
            tensors = example.drawn(shape, torch.bfloat16)
            with suppress(RuntimeError):
                return example.call(example.build(shape), tensors | {n: tensors[n].float() for n in widened}, {})
            return []

        plain, alone, whole = results(), {name: results(name) for name in floats}, results(*floats)
        outputs = []
        for place, port in enumerate(formula.outputs):
            if whole[place].dtype is not torch.float32:
                raise Beyond(f"It returns {str(whole[place].dtype)[6:]} for inputs in float32.")
            promoted = [name for name, its in alone.items() if its and its[place].dtype is torch.float32]
            is_fp32 = bool(plain) and plain[place].dtype is torch.float32
            dtype_of = () if is_fp32 else tuple(promoted or floats[:1])
            outputs.append(
                port.model_copy(update={"shape": _shape_code(port, whole[place], shape), "dtype_of": dtype_of})
            )
        return formula.model_copy(update={"outputs": outputs})


def _shape_code(port: Port, result: torch.Tensor, shape: Shape) -> str:
    own, width = tuple(result.shape), port.width
    if port.kind in (Kind.COLUMN, Kind.SCALAR):
        return f"({''.join(f'{1 if each == 1 else width}, ' for each in own).rstrip()})"
    forms = ["shape", "shape[:-1]", "(*shape[:-1], 1)"]
    if code := next((each for each in forms if evaluated(each, shape) == own), None):
        return code
    if own[:-1] == shape[:-1]:
        return f"(*shape[:-1], {width})"
    if own == (math.prod(shape[:-1]), own[-1]) and port.kind is Kind.TILE:
        return f"(n_rows, {width})"
    raise Beyond("It returns its rows in another shape than it got them in.")


def _limit_of_the_dtype(value: float, in_half: float, dtype: torch.dtype) -> str | None:
    limits = (
        name
        for name in _LIMITS_OF_A_DTYPE
        if (value, in_half) == tuple(getattr(torch.finfo(each), name) for each in (torch.float32, dtype))
    )
    return next((f"finfo_{name}" for name in limits), None)
