"""Whether a region computes an entry's definition: both are run on small tensors in fp64, with their gradients."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, permutations, product
from typing import Any

import torch
from torch.fx.node import map_aggregate, map_arg
from torch.overrides import TorchFunctionMode

from liger_perf_backend.loading import definition_of
from liger_perf_backend.passes import IGNORED_LABEL, classes_of, sizes_of
from liger_perf_backend.regions import CASTS, FLATTENINGS, PRODUCT, Region, hint, name_of, shape_of, value_of
from liger_perf_backend.registry import ROWS, WIDTH, Entry, Shape

# An epsilon shows only in small values, and a clamp only in large ones.
_SCALES = (1.0, 1e-4, 1e-8, 30.0, 1e3, 1e6)
_ALLOWED = 1e-9
# Twelve rows, by the number of leading axes.
_LEADING = {1: (12,), 2: (3, 4), 3: (2, 2, 3), 4: (2, 2, 3, 1)}
_FEW_CLASSES, _MOST_CHOICES = 11, 24


@dataclass(frozen=True)
class Match:
    """In terms of places in a region, so that it holds for each region with the same signature."""

    entry: Entry
    # Of the region's nodes, and of its leaves for each of the entry's tensors.
    nodes: tuple[int, ...]
    leaves: tuple[int, ...]
    # Each is a value, or the place among its inputs of a number that is only known as the model runs.
    numbers: tuple[float | list[int], ...]
    shape: Shape
    output_dtype: str

    def region_in(self, whole: Region) -> Region:
        return Region(tuple(whole.nodes[each] for each in self.nodes))


def matches_in(whole: Region, entries: Sequence[Entry]) -> list[Match]:
    """The largest first."""
    found = []
    for cut in whole.cuts():
        for entry in (each for each in entries if len(each.tensors) == len(cut.leaves)):
            if match := next(_matches(whole, cut, entry), None):
                found.append(match)
    return found


def _matches(whole: Region, cut: Region, entry: Entry) -> Iterator[Match]:
    for order in islice(permutations(range(len(cut.leaves))), _MOST_CHOICES):
        leaves = [cut.leaves[each] for each in order]
        if not (sizes := _sizes(entry, leaves)) or not (dtypes := _dtypes(cut, leaves)):
            continue
        main, result = shape_of(leaves[0]), shape_of(cut.root)
        if result not in ([], main[:-1]) and (result[:-1] != main[:-1]):
            continue
        probe = _Probe(cut, entry, leaves, sizes)
        for numbers in islice(
            product(*([*_numbers_in(cut), its] for its in entry.numbers.values())), _MOST_CHOICES * 4
        ):
            values = [hint(value_of(cut.inputs[each[0]])) if isinstance(each, list) else each for each in numbers]
            if probe.agrees(values):
                shape = Shape(sizes, dtypes, [value_of(each).requires_grad for each in leaves])
                nodes = tuple(map(whole.nodes.index, cut.nodes))
                yield Match(entry, nodes, order, numbers, shape, str(value_of(cut.root).dtype)[6:])


def _sizes(entry: Entry, leaves: list[Any]) -> dict[str, int]:
    """Empty if they don't fit."""
    sizes: dict[str, int] = {}
    for (name, axes), leaf in zip(entry.tensors.items(), leaves, strict=True):
        shape = shape_of(leaf)
        if ROWS in axes:
            leading = shape[: len(shape) - len(axes) + 1]
            shape = [math.prod(leading), *shape[len(leading) :]] if len(leading) in _LEADING else []
        if len(shape) != len(axes) or (name in entry.integers) == value_of(leaf).is_floating_point() or 0 in shape:
            return {}
        if any(
            size != (sizes.setdefault(axis, size) if isinstance(axis, str) else axis)
            for axis, size in zip(axes, shape, strict=True)
        ):
            return {}
    return sizes


def _dtypes(cut: Region, leaves: list[Any]) -> list[str]:
    """Those that the kernel is called with. Empty if the region rounds or widens in a way that it wouldn't."""
    dtypes = [value_of(each).dtype for each in leaves]
    # A product's dtype is that of its operands, after autocast or the model's own casts.
    for each in (each for each in cut.nodes if name_of(each) == PRODUCT):
        dtypes = [value_of(each).dtype if its.is_floating_point else its for its in dtypes]
    inner = {its.dtype for each in cut.nodes if torch.is_tensor(its := value_of(each)) and its.is_floating_point()}
    return [str(each)[6:] for each in dtypes] if inner <= {torch.float32, dtypes[0]} else []


def _numbers_in(cut: Region) -> list[float | list[int]]:
    found: list[Any] = []
    for node in cut.nodes:
        map_aggregate((node.args, node.kwargs), found.append)
    constants = dict.fromkeys(float(each) for each in found if type(each) in (int, float))
    later = [[place] for place, each in enumerate(cut.inputs) if isinstance(value_of(each), torch.SymFloat)]
    return [*later, *sorted(constants, key=float.is_integer)]


class _InFp64(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(each: Any) -> Any:
            return torch.float64 if isinstance(each, torch.dtype) and each.is_floating_point else each

        func = torch.Tensor.double if func is torch.Tensor.float else func
        return func(*map(widened, args), **{name: widened(its) for name, its in (kwargs or {}).items()})


class _Probe:
    def __init__(self, cut: Region, entry: Entry, leaves: list[Any], sizes: dict[str, int]) -> None:
        self._cut, self._entry, self._leaves = cut, entry, leaves
        self._sizes = {name: its if name == WIDTH else min(its, _FEW_CLASSES) for name, its in sizes.items()} | {
            ROWS: 12
        }
        self._regions_own: dict[tuple[float, bool], list[torch.Tensor] | None] = {}

    def agrees(self, numbers: list[float]) -> bool:
        for way in [(1.0, False), *((each, True) for each in _SCALES)]:
            if way not in self._regions_own:
                self._regions_own[way] = self._results(self._evaluated, *way)
            ours = self._regions_own[way]
            if (
                not ours
                or not (theirs := self._results(partial(self._defined, numbers), *way))
                or not all(map(_are_close, ours, theirs))
            ):
                return False
        return True

    def _results(self, function: Callable[..., Any], scale: float, with_gradients: bool) -> list[torch.Tensor] | None:
        """None if it raises, as it does where shapes or labels are read in another way."""
        seeded, tensors = torch.Generator().manual_seed(0), []
        for name, axes in self._entry.tensors.items():
            sizes = sizes_of(axes, self._sizes)
            if name in self._entry.integers:
                labels = torch.arange(math.prod(sizes), device="cpu") % classes_of(self._sizes)
                tensors.append(
                    labels.masked_fill(torch.arange(len(labels), device="cpu") == 11, IGNORED_LABEL).view(sizes)
                )
            else:
                values = torch.randn(sizes, generator=seeded, device="cpu", dtype=torch.float32).double()
                tensors.append((scale * values).requires_grad_(with_gradients))
        try:
            with torch.enable_grad(), torch.autocast("cpu", enabled=False), _InFp64():
                output = function(tensors).reshape(-1)
                if not with_gradients:
                    return [output]
                upstream = torch.randn(output.shape, generator=seeded, device="cpu", dtype=torch.float32).double()
                floats = [each for each in tensors if each.requires_grad]
                return [output.detach(), *torch.autograd.grad(output, floats, upstream, materialize_grads=True)]
        except (RuntimeError, ValueError, IndexError, TypeError, AssertionError, ArithmeticError):
            return None

    def _defined(self, numbers: list[float], tensors: list[torch.Tensor]) -> Any:
        return definition_of(self._entry)(*tensors, *numbers)

    def _evaluated(self, tensors: list[torch.Tensor]) -> Any:
        values = {each: hint(value_of(each)) for each in self._cut.inputs}
        for leaf, axes, tensor in zip(self._leaves, self._entry.tensors.values(), tensors, strict=True):
            leading = _LEADING[value_of(leaf).dim() - len(axes) + 1] if ROWS in axes else ()
            values[leaf] = tensor.view(*leading, *tensor.shape[1:]) if leading else tensor
        for node in self._cut.nodes:
            given: Any = map_arg((node.args, node.kwargs), values.get)
            args, kwargs = given
            if (name := name_of(node)) in (*CASTS, *FLATTENINGS):
                values[node] = args[0] if name in CASTS else args[0].flatten(0, -2)
            else:
                function: Any = getattr(torch.Tensor, name) if node.op == "call_method" else node.target
                values[node] = function(*args, **kwargs)
        return values[self._cut.root]


def _are_close(one: torch.Tensor, other: torch.Tensor) -> bool:
    if one.shape != other.shape:
        return False
    return torch.allclose(one, other, _ALLOWED, _ALLOWED * other.nan_to_num(0, 0, 0).abs().max().item(), equal_nan=True)
