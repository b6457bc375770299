"""The pieces of a captured graph that could be one op: plain arithmetic with one result, and no other reader."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch
from torch.fx import Node

_MOST_NODES, _MOST_CUTS = 32, 128
CASTS = ("to", "float", "half", "bfloat16", "type_as", "contiguous")
FLATTENINGS = ("view", "reshape", "flatten")
PRODUCT = "linear"
# Besides those that torch tags as pointwise. Nothing else is ever evaluated.
_ON_EACH_ELEMENT = "truediv silu gelu softplus elu selu leaky_relu mish hardswish hardsigmoid hardtanh softsign relu6"
_ALONG_A_ROW = "mean sum var std amax amin norm vector_norm linalg_vector_norm normalize logsumexp softmax log_softmax"
_OTHERS = "layer_norm rms_norm cross_entropy chunk split getitem unsqueeze"
# Dynamo records this where a forward builds a module, such as its activation.
_WITHOUT_EFFECT = "_log_api_usage_once"
_HOMES = ("torch", "_operator")
_OPERATORS = ("torch._ops", "torch.ops", "torch._higher_order_ops")


def name_of(node: Node) -> str:
    """Empty unless it calls a function of torch's, an operator or a method."""
    if node.op == "call_method":
        return str(node.target)
    is_known = node.op == "call_function" and (getattr(node.target, "__module__", None) or "").startswith(_HOMES)
    return getattr(node.target, "__name__", "") if is_known else ""


def value_of(node: Node) -> Any:
    return node.meta.get("example_value")


def hint(size: Any) -> Any:
    """A dynamic size's value in this first call. `int` would fix the graph to it."""
    return size.node.hint if isinstance(size, torch.SymInt | torch.SymFloat) else size


def shape_of(node: Node) -> list[int]:
    return list(map(hint, value_of(node).shape))


def bytes_of(node: Node) -> int:
    return int(math.prod(shape_of(node)) * value_of(node).itemsize)


def is_contiguous(node: Node) -> bool:
    shape, strides = shape_of(node), map(hint, value_of(node).stride())
    return all(shape[axis] == 1 or its == math.prod(shape[axis + 1 :]) for axis, its in enumerate(strides))


def is_transformed(graph: torch.fx.Graph) -> bool:
    """By `torch.func` or for forward-mode gradients, which an operator with its own backward doesn't support."""
    return any(name_of(each).endswith(("_increment_nesting", "_dual_level")) for each in graph.nodes)


def is_pointwise(node: Node) -> bool:
    return _is_pointwise(name_of(node)) and torch.is_tensor(value_of(node))


@cache
def _is_pointwise(name: str) -> bool:
    if name in (*CASTS, *_ON_EACH_ELEMENT.split()):
        return True
    packet = getattr(torch.ops.aten, name, None) if name and name[-1] != "_" and name[0] != "_" else None
    return any(torch.Tag.pointwise in getattr(packet, each).tags for each in getattr(packet, "overloads", list)())


def writes_in_place(node: Node) -> bool:
    """Or may do so."""
    name, home = name_of(node), getattr(node.target, "__module__", None) or ""
    is_augmented = home == "_operator" and name.startswith(("i", "set"))
    # Modules pass `inplace` by position, and the name of an operator, such as a user's own, says nothing.
    may_write = home.startswith(_OPERATORS) or (home == "torch.nn.functional" and any(e is True for e in node.args))
    return name.endswith("_") or is_augmented or "out" in node.kwargs or bool(node.kwargs.get("inplace")) or may_write


def _is_ordinary(tensor: torch.Tensor) -> bool:
    """Not sparse, nested, sharded or quantized, and with sizes that don't depend on data."""
    is_a_wrapper = hasattr(tensor, "__tensor_flatten__")
    return tensor.layout is torch.strided and not is_a_wrapper and None not in map(hint, tensor.shape)


def _is_plain(node: Node) -> bool:
    name, value = name_of(node), value_of(node)
    if writes_in_place(node) or not (
        _is_pointwise(name) or name in (*FLATTENINGS, PRODUCT, *_ALONG_A_ROW.split(), *_OTHERS.split())
    ):
        return False
    if not torch.is_tensor(value):
        return name in ("chunk", "split")
    tensors = [its for each in node.all_input_nodes if torch.is_tensor(its := value_of(each))]
    if not all(_is_ordinary(each) and each.device == value.device for each in (value, *tensors)):
        return False
    if name in CASTS:
        return bool(tensors) and value.is_floating_point() and tensors[0].is_floating_point()
    if name in FLATTENINGS:
        return (
            value.dim() == 2
            and bool(tensors)
            and tensors[0].dim() > 1
            and shape_of(node)[-1] == hint(tensors[0].shape[-1])
        )
    return not any(isinstance(value_of(each), torch.SymInt) for each in node.all_input_nodes)


@dataclass(frozen=True)
class Region:
    # In the graph's order, so the last is its result.
    nodes: tuple[Node, ...]

    @property
    def root(self) -> Node:
        return self.nodes[-1]

    @cached_property
    def inputs(self) -> list[Node]:
        return list(dict.fromkeys(its for each in self.nodes for its in each.all_input_nodes if its not in self.nodes))

    @cached_property
    def leaves(self) -> list[Node]:
        return [each for each in self.inputs if torch.is_tensor(value_of(each))]

    @cached_property
    def signature(self) -> str:
        """The same for the same piece of each layer."""
        places = {node: f"%{place}" for place, node in enumerate((*self.inputs, *self.nodes))}
        outlines = [_outline(value_of(each)) for each in places]
        calls = [(name_of(each), torch.fx.node.map_arg((each.args, each.kwargs), places.get)) for each in self.nodes]
        return repr([outlines, calls])

    def cuts(self) -> list["Region"]:
        """The smaller regions with the same result, the largest first."""
        found, waiting = {frozenset([self.root])}, [frozenset([self.root])]
        while waiting and len(found) < _MOST_CUTS:
            cut = waiting.pop(0)
            for node in (each for each in self.nodes if each not in cut and cut.issuperset(each.users)):
                if (larger := cut | {node}) not in found:
                    found.add(larger)
                    waiting.append(larger)
        cuts = [Region(tuple(each for each in self.nodes if each in cut)) for cut in found | {frozenset(self.nodes)}]
        return sorted(cuts, key=lambda each: (-len(each.nodes), [self.nodes.index(its) for its in each.nodes]))


def regions_in(graph: torch.fx.Graph) -> Iterator[Region]:
    """The largest for each node, from the last node back."""
    nodes = list(graph.nodes)
    plain, places = set(filter(_is_plain, nodes)), {node: place for place, node in enumerate(nodes)}
    barriers = _latest_barriers(nodes)
    for root in reversed(nodes):
        if root not in plain or not torch.is_tensor(value_of(root)) or not value_of(root).is_floating_point():
            continue
        inside, waiting = {root}, set(root.all_input_nodes if name_of(root) != PRODUCT else ())
        while waiting and len(inside) < _MOST_NODES:
            waiting.remove(node := max(waiting, key=places.__getitem__))
            if node in plain and inside.issuperset(node.users) and places[node] > barriers[root]:
                inside.add(node)
                waiting.update(node.all_input_nodes if name_of(node) != PRODUCT else ())
        yield Region(tuple(sorted(inside, key=places.__getitem__)))


def _latest_barriers(nodes: list[Node]) -> dict[Node, int]:
    """An op runs where its last node was. No work may move past a write, or a change of mode such as autocast's."""
    latest, found = -1, {}
    for place, node in enumerate(nodes):
        found[node] = latest
        is_a_call = node.op.startswith("call") and name_of(node) != _WITHOUT_EFFECT
        if is_a_call and (
            writes_in_place(node) or value_of(node) is None or not name_of(node) or name_of(node)[0] == "_"
        ):
            latest = place
    return found


def _outline(value: Any) -> object:
    return (
        (list(map(hint, value.shape)), value.dtype, value.requires_grad)
        if torch.is_tensor(value)
        else hint(value)
        if isinstance(value, torch.SymInt | torch.SymFloat)
        else None
    )
