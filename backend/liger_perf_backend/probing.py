"""Whether a region computes an entry's definition: both are run on small tensors in fp64, with their gradients.

Smooth formulas that agree on random values agree everywhere. A clamp, a mask or a slice may act only on other values or
sizes, so the region may have none that the definition lacks.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx.node import map_aggregate, map_arg
from torch.overrides import TorchFunctionMode

from liger_perf_backend.loading import definition_of
from liger_perf_backend.passes import IGNORED_LABEL, classes_of, sizes_of
from liger_perf_backend.regions import CASTS, FLATTENINGS, Region, hint, name_of, value_of
from liger_perf_backend.registry import ROWS, WIDTH, Entry

_ALLOWED = 1e-9
_ARITHMETIC = (
    "add radd sub rsub mul rmul div rdiv truediv rtruediv neg pow rpow square sqrt rsqrt reciprocal addcmul lerp"
)
_CURVES = "exp exp2 expm1 log log2 log1p sin cos tanh sigmoid erf erfc silu gelu mish"
_ROW_WISE = "mean sum var std amax amin norm vector_norm linalg_vector_norm logsumexp softmax log_softmax"
# `get` reads an attribute, such as the shape.
_OTHERS = "layer_norm rms_norm linear cross_entropy unsqueeze clone double get dim"
_SMOOTH = {*CASTS, *FLATTENINGS, *f"{_ARITHMETIC} {_CURVES} {_ROW_WISE} {_OTHERS}".split()}


@dataclass(frozen=True)
class _Way:
    """One run of both."""

    scale: float = 1.0
    with_gradients: bool = True
    # With other sizes and other dynamic numbers, which shows a constant that stands for one of those.
    is_other: bool = False

    def rows(self, axes: int) -> int:
        """Few, since they have the model's width. No axis gets size 1, along which a reduction would do nothing."""
        return (3 if self.is_other else 2) << (axes - 1)

    def value_of(self, number: Any) -> Any:
        return 1.3 * hint(number) + 0.1 if self.is_other and isinstance(number, torch.SymFloat) else hint(number)


# An epsilon shows only in small values, and a soft cap only in large ones.
_WAYS = (_Way(with_gradients=False), *map(_Way, (1.0, 1e-4, 1e-8, 30.0, 1e3, 1e6)), _Way(is_other=True))


class _Run(NamedTuple):
    tensors: list[torch.Tensor]
    # The calls that aren't smooth, each with its constants.
    kinks: Counter[str]


class _InFp64(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.kinks = Counter[str]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(each: Any) -> Any:
            return torch.float64 if isinstance(each, torch.dtype) and each.is_floating_point else each

        self._note(func.__name__.strip("_"), args, kwargs or {})
        func = torch.Tensor.double if func is torch.Tensor.float else func
        return func(*map(widened, args), **{name: widened(its) for name, its in (kwargs or {}).items()})

    def _note(self, name: str, args: Any, kwargs: dict[str, Any]) -> None:
        given: list[Any] = []
        map_aggregate((args, dict(sorted(kwargs.items()))), given.append)
        constants = [float(each) for each in given if type(each) in (int, float)]
        is_a_new_axis = name == "getitem" and not constants and sum(map(torch.is_tensor, given)) == 1
        if (name not in _SMOOTH and not is_a_new_axis) or kwargs.get("rounding_mode"):
            self.kinks[f"{name} {constants}"] += 1


class Probe:
    def __init__(self, cut: Region, entry: Entry, leaves: list[Any], sizes: dict[str, int]) -> None:
        self._cut, self._entry, self._leaves, self._sizes = cut, entry, leaves, sizes
        self._leading = {
            leaf: value_of(leaf).dim() - len(axes) + 1
            for leaf, axes in zip(leaves, entry.tensors.values(), strict=True)
            if ROWS in axes
        }
        self._most_leading = max([2, *self._leading.values()])
        self._regions_own: dict[_Way, _Run | None] = {}

    def agrees(self, numbers: list[Any]) -> bool:
        """The numbers may be dynamic."""
        for way in _WAYS:
            if way not in self._regions_own:
                self._regions_own[way] = self._run(partial(self._evaluated, way), way)
            ours = self._regions_own[way]
            theirs = ours and self._run(partial(self._defined, list(map(way.value_of, numbers))), way)
            if not (ours and theirs and ours.kinks <= theirs.kinks and _agree(ours.tensors, theirs.tensors, way.scale)):
                return False
        return True

    def _run(self, function: Callable[..., Any], way: _Way) -> _Run | None:
        """None if it raises, as it does where shapes or labels are read in another way."""
        seeded = torch.Generator().manual_seed(0)
        tensors = [self._drawn(name, way, seeded) for name in self._entry.tensors]
        try:
            # A checkpoint around the compiled function would take what is saved here for its own.
            own_hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)
            with torch.enable_grad(), torch.autocast("cpu", enabled=False), own_hooks:
                with _InFp64() as mode:
                    output = function(tensors).reshape(-1)
                if not way.with_gradients:
                    return _Run([output], mode.kinks)
                upstream = torch.randn(output.shape, generator=seeded, device="cpu", dtype=torch.float32).double()
                floats = [each for each in tensors if each.requires_grad]
                gradients = torch.autograd.grad(output, floats, upstream, materialize_grads=True)
                return _Run([output.detach(), *gradients], mode.kinks)
        except (RuntimeError, ValueError, IndexError, TypeError, AssertionError, ArithmeticError):
            return None

    def _drawn(self, name: str, way: _Way, seeded: torch.Generator) -> torch.Tensor:
        few = {axis: its if axis == WIDTH else min(its, 7 if way.is_other else 11) for axis, its in self._sizes.items()}
        sizes = sizes_of(self._entry.tensors[name], few | {ROWS: way.rows(self._most_leading)})
        if name in self._entry.integers:
            places = torch.arange(math.prod(sizes), device="cpu")
            return (places % classes_of(few)).masked_fill(places == 2, IGNORED_LABEL).view(sizes)
        values = torch.randn(sizes, generator=seeded, device="cpu", dtype=torch.float32).double()
        return (way.scale * values).requires_grad_(way.with_gradients)

    def _defined(self, numbers: list[float], tensors: list[torch.Tensor]) -> Any:
        return definition_of(self._entry)(*tensors, *numbers)

    def _evaluated(self, way: _Way, tensors: list[torch.Tensor]) -> Any:
        values = {each: way.value_of(value_of(each)) for each in self._cut.inputs}
        for leaf, tensor in zip(self._leaves, tensors, strict=True):
            axes = self._leading.get(leaf)
            values[leaf] = tensor.view(*[2] * (axes - 1), -1, *tensor.shape[1:]) if axes else tensor
        for node in self._cut.nodes:
            given: Any = map_arg((node.args, node.kwargs), values.get)
            args, kwargs = given
            if (name := name_of(node)) in (*CASTS, *FLATTENINGS):
                values[node] = args[0] if name in CASTS else args[0].flatten(0, -2)
            else:
                function: Any = getattr(torch.Tensor, name) if node.op == "call_method" else node.target
                values[node] = function(*args, **kwargs)
        return values[self._cut.root]


def _agree(ours: list[torch.Tensor], theirs: list[torch.Tensor], scale: float) -> bool:
    """The output comes first. Where large values saturate it, all that is left of a gradient is rounding."""
    least = _largest(theirs[0]) / scale if scale > 1 else 0
    return all(
        one.shape == other.shape
        and torch.allclose(one, other, _ALLOWED, _ALLOWED * max(_largest(other), least), equal_nan=True)
        for one, other in zip(ours, theirs, strict=True)
    )


def _largest(tensor: torch.Tensor) -> float:
    return tensor.nan_to_num(0, 0, 0).abs().max().item()
