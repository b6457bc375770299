"""An op's own example, and the same call at other sizes and with other numbers."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from liger_perf_runners.child.formulas.loading import WithoutValues, blaming, literal
from liger_perf_workflows.cases.formula import MOST_PARTS
from liger_perf_workflows.cases.module_op import Number, Operand
from liger_perf_workflows.generator.naming import may_name_an_argument
from liger_perf_workflows.record import Refusal

Shape = tuple[int, ...]
_OF_ANY_MODULE = vars(torch.nn.Module())


@dataclass
class Example:
    model_class: Any
    shape: Shape
    # Python over `shape`.
    constructor: dict[str, str]
    forward: dict[str, str]
    tensors: list[Operand]
    numbers: list[Number]

    @classmethod
    def of(cls, module: ModuleType) -> "Example":
        with WithoutValues():
            with blaming("Its example can't be made"):
                inputs, settings = list(module.get_inputs()), list(getattr(module, "get_init_inputs", list)())
            with blaming("`Model` can't be built from `get_init_inputs()`"):
                model, built = module.Model(*settings), _bound(module.Model, settings)
            with blaming("`Model.forward` doesn't take `get_inputs()`"):
                given = _bound(model.forward, inputs)
        floats = [its for its in given.values() if torch.is_tensor(its) and its.is_floating_point() and its.dim()]
        if not floats:
            raise Refusal(
                "`get_inputs()` gives no tensor of floats with an axis, so there is nothing to differentiate."
            )
        main = max(floats, key=lambda each: (each.dim(), each.numel()))
        shape, names = tuple(main.shape), _Names()
        owned = [("parameter", model.named_parameters()), ("buffer", model.named_buffers())]
        found = [("input", name, its) for name, its in given.items() if torch.is_tensor(its)]
        found.sort(key=lambda each: each[2] is not main)
        found += [(role, access_of(path), its) for role, named in owned for path, its in named]
        tensors = [
            Operand(name=names.of(at), access=at, shape=_shape_code(its, shape), dtype=str(its.dtype)[6:], role=role)
            for role, at, its in found
        ]
        values = {name: its for name, its in given.items() if type(its) is float} | _float_attributes(model)
        numbers = [Number(name=names.of(at), access=at, value=its) for at, its in values.items()]
        by_access = {each.access: each.name for each in tensors} | {each.access: each.name for each in numbers}
        forward = {name: by_access.get(name) or _code(name, its, ()) for name, its in given.items()}
        constructor = {name: _code(name, its, shape) for name, its in built.items()}
        example = cls(module.Model, shape, constructor, forward, tensors, numbers)
        for name, its in built.items():
            if "shape" in constructor[name] and not example._is_a_size(name, its):
                constructor[name] = _code(name, its, ())
        return example

    def _is_a_size(self, argument: str, value: Any) -> bool:
        """Whether it has to follow the input's shape. It may equal one of its sizes by chance."""
        other = tuple(2 * each for each in self.shape)
        with suppress(Exception), WithoutValues():
            kept, following = (self.build(other, **its) for its in ({argument: value}, {}))
            self.call(kept, self.drawn(other), {})
            return _state_shapes(kept) != _state_shapes(following)
        return True

    def build(self, shape: Shape, **other: Any) -> Any:
        return self.model_class(**{name: evaluated(its, shape) for name, its in self.constructor.items()} | other)

    def drawn(self, shape: Shape, dtype: torch.dtype = torch.float32) -> dict[str, torch.Tensor]:
        """Valid values of each tensor."""
        made = {}
        for each in self.tensors:
            size = evaluated(each.shape, shape)
            floats = (0.1 + 0.8 * torch.rand(size) if each.is_a_share else torch.randn(size)).to(dtype)
            made[each.name] = floats if each.is_float else torch.randint(2, size).to(getattr(torch, each.dtype))
        return made

    def set_numbers(self, model: Any, numbers: Mapping[str, float]) -> dict[str, float]:
        """Those that aren't given get the example's values. Returns all."""
        values = {each.name: numbers.get(each.name, each.value) for each in self.numbers}
        for each in (each for each in self.numbers if each.access.startswith("self")):
            exec(f"{each.access} = value", {"self": model, "value": values[each.name]})
        return values

    def call(self, model: Any, tensors: Mapping[str, torch.Tensor], numbers: Mapping[str, float]) -> list[torch.Tensor]:
        values = self.set_numbers(model, numbers)
        weights = {each.state_name: tensors[each.name] for each in self.tensors if each.role != "input"}
        inputs = {name: eval(its, {"torch": torch, **values, **tensors}) for name, its in self.forward.items()}
        result = torch.func.functional_call(model, weights, (), inputs)
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        if not outputs or not all(map(torch.is_tensor, outputs)):
            raise Refusal("`Model.forward` has to return a tensor, or a tuple of tensors.")
        return outputs


class _Names:
    """Each is its own last word, unless that is taken."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def of(self, access: str) -> str:
        words = re.findall(r"\w+", access.removeprefix("self"))
        offers = ["_".join(words[-count:]) for count in range(1, len(words) + 1)]
        offers += [f"{offers[-1]}_{word}" for word in ("in", *range(2, len(self._taken) + 3))]
        usable = filter(may_name_an_argument, offers)
        self._taken.add(name := next(each for each in usable if each not in self._taken))
        return name


def evaluated(code: str, shape: Shape) -> Any:
    return eval(code, {"shape": shape, "torch": torch})


def access_of(path: str) -> str:
    return "self" + "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in path.split("."))


def own_attributes(module: Any) -> dict[str, Any]:
    """Its classes' too, but none that every module has."""
    holders = [*(each for each in reversed(type(module).__mro__) if each not in torch.nn.Module.__mro__), module]
    found = {name: its for each in holders for name, its in vars(each).items()}
    return {name: its for name, its in found.items() if name not in _OF_ANY_MODULE and not name.startswith("__")}


def following_the_shape(values: Mapping[Shape, Any]) -> str | None:
    """Python over `shape` that gives each of the values. None if it is no size, multiple or part of one."""
    first = next(iter(values.values()))
    if all(each == first for each in values.values()):
        return literal(first)
    if type(first) in (tuple, list) and all(
        type(each) is type(first) and len(each) == len(first) for each in values.values()
    ):
        parts = [following_the_shape({shape: its[at] for shape, its in values.items()}) for at in range(len(first))]
        listed = "".join(f"{each}, " for each in parts).rstrip()
        return None if None in parts else f"({listed})" if type(first) is tuple else f"[{listed}]"
    if type(first) is not int or first < 1:
        return None
    sizes = [(f"shape[{-axis}]", its) for axis, its in enumerate(reversed(next(iter(values))), 1)]
    codes = [size for size, _ in sizes]
    codes += [f"{size} // {its // first}" if its > first else f"{size} * {first // its}" for size, its in sizes]
    return next((code for code in codes if all(evaluated(code, shape) == its for shape, its in values.items())), None)


def _state_shapes(model: Any) -> list[torch.Size]:
    return [each.shape for each in (*model.parameters(), *model.buffers())]


def _bound(function: Callable[..., Any], values: list[Any]) -> dict[str, Any]:
    (bound := inspect.signature(function).bind(*values)).apply_defaults()
    kinds = {name: its.kind for name, its in bound.signature.parameters.items()}
    packed = {
        name
        for name, kind in kinds.items()
        if kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    }
    if any(bound.arguments[name] for name in packed):
        raise Refusal("It takes its example through `*args`. Give each argument a name.")
    return {name: its for name, its in bound.arguments.items() if name not in packed}


def _float_attributes(model: Any) -> dict[str, float]:
    paths = (
        (f"{path}.{name}".lstrip("."), its)
        for path, each in model.named_modules()
        for name, its in own_attributes(each).items()
    )
    return {access_of(path): its for path, its in paths if type(its) is float}


def _code(name: str, value: Any, shape: Shape) -> str:
    if shape and type(value) in (tuple, list, torch.Size) and len(value) and all(type(each) is int for each in value):
        return f"({', '.join(_size_code(each, shape, axis - len(value)) for axis, each in enumerate(value))},)"
    if shape and type(value) is int and value > len(shape):
        return _size_code(value, shape, -1)
    if (written := literal(value)) is None:
        raise Refusal(
            f"Its argument `{name}` is a {type(value).__name__}. Only tensors and plain values are supported."
        )
    return written


def _shape_code(tensor: torch.Tensor, shape: Shape) -> str:
    """As far as it goes, for any number of axes."""
    own = tuple(tensor.shape)
    if own == shape:
        return "shape"
    if len(shape) > 1 and own == shape[:-1] and not (own == shape[-1:] and tensor.is_floating_point()):
        return "shape[:-1]"
    if len(shape) > 1 and own[:-1] == shape[:-1]:
        return f"(*shape[:-1], {_size_code(own[-1], shape, -1)})"
    return f"({''.join(f'{_size_code(each, shape, axis - len(own))}, ' for axis, each in enumerate(own)).rstrip()})"


def _size_code(size: int, shape: Shape, axis: int) -> str:
    """The axis that it would be broadcast along comes first."""
    axes = [each for each in (axis, *range(-1, -len(shape) - 1, -1)) if -each <= len(shape) and shape[each] == size > 1]
    parts = [count for count in range(2, MOST_PARTS + 1) if size * count == shape[-1] and size > 1 and axis == -1]
    return f"shape[{axes[0]}]" if axes else f"shape[-1] // {parts[0]}" if parts else str(size)
