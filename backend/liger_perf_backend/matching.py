"""Finds the ways in which a region's tensors and numbers can be an entry's arguments."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, permutations, product
from typing import Any

import torch
from torch.fx.node import map_aggregate

from liger_perf_backend.passes import dtype_name
from liger_perf_backend.probing import Probe
from liger_perf_backend.regions import PRODUCT, Region, name_of, regions_in, shape_of, value_of
from liger_perf_backend.registry import ROWS, Entry, Shape

_MOST_CHOICES, _MOST_LEADING_AXES = 24, 4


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


class Finder:
    """One for all of a module's graphs, since each checkpointed layer is a graph of its own."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries, self._known = entries, dict[str, list[Match]]()

    def sites_in(self, graph: torch.fx.Graph) -> Iterator[tuple[Region, list[Match], Callable[[Match], None]]]:
        """Each with a function to call for the match that is used, whose nodes are then no part of another site."""
        taken = set[torch.fx.Node]()
        for whole in regions_in(graph) if self._entries else ():
            if whole.root not in taken:
                if whole.signature not in self._known:
                    self._known[whole.signature] = _matches_in(whole, self._entries)
                if matches := self._known[whole.signature]:
                    yield whole, matches, lambda match, whole=whole: taken.update(match.region_in(whole).nodes)  # type: ignore[misc]


@contextmanager
def _on_one_thread() -> Iterator[None]:
    """On small tensors and a busy machine, threads that wait for each other take ten times as long."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_on_one_thread()
def _matches_in(whole: Region, entries: Sequence[Entry]) -> list[Match]:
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
        probe = Probe(cut, entry, leaves, sizes)
        for numbers in islice(
            product(*([*_numbers_in(cut), its] for its in entry.numbers.values())), _MOST_CHOICES * 4
        ):
            values = [value_of(cut.inputs[each[0]]) if isinstance(each, list) else each for each in numbers]
            if probe.agrees(values):
                shape = Shape(sizes, dtypes, [value_of(each).requires_grad for each in leaves])
                nodes = tuple(map(whole.nodes.index, cut.nodes))
                yield Match(entry, nodes, order, numbers, shape, dtype_name(value_of(cut.root).dtype))


def _sizes(entry: Entry, leaves: list[Any]) -> dict[str, int]:
    """Empty if they don't fit."""
    sizes: dict[str, int] = {}
    for (name, axes), leaf in zip(entry.tensors.items(), leaves, strict=True):
        shape = shape_of(leaf)
        if ROWS in axes:
            leading = shape[: len(shape) - len(axes) + 1]
            shape = [math.prod(leading), *shape[len(leading) :]] if 0 < len(leading) <= _MOST_LEADING_AXES else []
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
    return list(map(dtype_name, dtypes)) if inner <= {torch.float32, dtypes[0]} else []


def _numbers_in(cut: Region) -> list[float | list[int]]:
    found: list[Any] = []
    for node in cut.nodes:
        map_aggregate((node.args, node.kwargs, getattr(node.target, "__defaults__", None)), found.append)
    constants = dict.fromkeys(float(each) for each in found if type(each) in (int, float))
    later = [[place] for place, each in enumerate(cut.inputs) if isinstance(value_of(each), torch.SymFloat)]
    return [*later, *sorted(constants, key=float.is_integer)]
