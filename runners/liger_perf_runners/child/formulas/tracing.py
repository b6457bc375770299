"""Runs an op's forward and backward on small tensors, and notes each of PyTorch's operators as a formula's nodes."""

import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from types import FrameType
from typing import Any

import torch

from liger_perf_runners.child.formulas.graph import Beyond, Graph, Table, Value
from liger_perf_runners.child.formulas.loading import following, is_the_ops, place_of
from liger_perf_runners.child.formulas.operators import LOWERINGS
from liger_perf_runners.child.toolchain import torch_internals
from liger_perf_runners.child.toolchain.torch_internals import TorchDispatchMode, tree_leaves
from liger_perf_workflows.cases.formula import ACROSS_ROWS, LOAD, Formula, Kind, Port
from liger_perf_workflows.record import Refusal

Tensors = Mapping[str, torch.Tensor]
_DEEPEST = 12
_DEPEND_ON_VALUES = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero", "allclose")
# They read only their argument's shape.
_ALIKE = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "zero")
_UNWRITTEN = ("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided")


class Screen(TorchDispatchMode):
    """Refuses what no kernel could do as the op does."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # Where a gradient was last lost.
        self.last_place = "It"

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, place = func.overloadpacket.__name__, place_of(traceback.extract_stack())
        if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name:
            raise Refusal(f"The op is random, so no result of it can be checked. {place} calls `{name}`.")
        by_a_mask = name == "index" and any(each is not None and each.dtype is torch.bool for each in args[1])
        if name in _DEPEND_ON_VALUES or by_a_mask:
            raise Refusal(
                f"The op branches on its data. {place} needs a tensor's values on the host. Try `torch.where`."
            )
        if any(torch.is_tensor(each) and each.requires_grad for each in tree_leaves(args)):
            self.last_place = place
        return func(*args, **kwargs or {})


class _Tracer(TorchDispatchMode):
    def __init__(self, graph: Graph, inputs: Tensors) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._graph, self._inputs, self._depth = graph, inputs, 0
        # The first node of this pass.
        self.since = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._depth += 1
        try:
            return self._traced(func, args, kwargs or {})
        except Beyond as obstacle:
            if self._depth > 1:
                raise
            place = "Its gradient" if self.since else place_of(traceback.extract_stack())
            raise Beyond(f"{place} calls `{func.overloadpacket.__name__}`, which {obstacle}.") from None
        finally:
            self._depth -= 1

    def _traced(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        graph, name = self._graph, func.overloadpacket.__name__
        if name.endswith("_") and not name.endswith("__"):
            return self._in_place(func, args, kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        if name in (*_ALIKE, *_UNWRITTEN) or all(map(graph.is_constant, tensors)):
            result = func(*args, **kwargs)
            return result.zero_() if name in _UNWRITTEN else result
        if name not in LOWERINGS:
            result = NotImplemented
            with self, suppress(Table):
                result = torch_internals.decomposed(func, args, kwargs) if self._depth < _DEEPEST else NotImplemented
            if result is NotImplemented:
                raise Beyond("the generator can't write")
            return result
        before, result = len(graph.nodes), func(*args, **kwargs)
        values = LOWERINGS[name](graph, result, *args, **kwargs)
        for tensor, value in [(result, values)] if torch.is_tensor(result) else zip(result, values, strict=True):
            self._check(tensor, value, before)
            graph.hold(tensor, value)
        return result

    def _check(self, tensor: torch.Tensor, value: Value, before: int) -> None:
        graph = self._graph
        if tensor.is_complex():
            raise Beyond("works on complex numbers")
        if tensor.is_floating_point() and tensor.itemsize < min(each.itemsize for each in self._floats):
            raise Beyond(f"rounds to {tensor.dtype} whatever its input is")
        sums = (
            graph.nodes[each].args for each in range(before, len(graph.nodes)) if graph.nodes[each].op in ACROSS_ROWS
        )
        in_a_kernel = [*sums, *[value] * (graph.layout_of(tensor)[0] in (Kind.TILE, Kind.ROW))]
        if any(graph.comes_after_a_total(each, self.since) for each in in_a_kernel):
            raise Beyond("needs a sum across all rows before it can finish one")

    @property
    def _floats(self) -> list[torch.Tensor]:
        return [each for each in self._inputs.values() if each.is_floating_point()]

    def _in_place(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        graph, target = self._graph, args[0]
        plain = getattr(torch.ops.aten, func.overloadpacket.__name__[:-1], None)
        sharing = [target, *graph.sharing_memory(target)]
        if any(each is its for each in sharing for its in self._inputs.values()):
            raise Beyond("overwrites an input")
        if plain is None or any(each.numel() != target.numel() for each in sharing):
            raise Beyond("writes into a part of a tensor")
        with self:
            new = plain(*args, **kwargs)
        value, result = graph.value_of(new), func(*args, **kwargs)
        for each in sharing:
            graph.hold(each, value)
        return result


def trace(graph: Graph, call: Callable[[Tensors], list[torch.Tensor]], inputs: Tensors) -> Formula:
    """Its numbers have no text yet: their values are in the graph."""
    ports, tracer = [_loaded(graph, name, its) for name, its in inputs.items()], _Tracer(graph, inputs)
    with tracer, _naming(graph):
        outputs = call(inputs)
    if graph.misfits:
        raise Beyond(f"It has a tensor `{min(graph.misfits.values())}` that it doesn't use.")
    if not all(each.is_floating_point() for each in outputs):
        raise Beyond("It returns something other than floats.")
    names = [f"output_{number}" for number in range(len(outputs))] if outputs[1:] else ["output"]
    results = [_port(graph, name, its) for name, its in zip(names, outputs, strict=True)]
    tracer.since = len(graph.nodes)
    upstream = {name: torch.randn_like(its) for name, its in zip(names, outputs, strict=True) if its.requires_grad}
    loads = [_loaded(graph, f"d_{name}", its, is_upstream=True) for name, its in upstream.items()]
    trained = {name: its for name, its in inputs.items() if its.requires_grad}
    with tracer:
        ends = [each for each in outputs if each.requires_grad]
        found = torch.autograd.grad(ends, list(trained.values()), list(upstream.values()), allow_unused=True)
    gradients = [_port(graph, name, its) for name, its in zip(trained, found, strict=True) if its is not None]
    return Formula(
        nodes=graph.nodes,
        inputs=ports,
        outputs=results,
        upstream=loads,
        gradients=gradients,
        interleaved=graph.interleaved,
    )


def _loaded(graph: Graph, name: str, tensor: torch.Tensor, is_upstream: bool = False) -> Port:
    try:
        parts = graph.layout_of(tensor)[1]
    except Beyond:
        # The operator that takes it is named too.
        graph.misfits[id(tensor)] = name
        return Port(name=name, kind=Kind.SCALAR, nodes=())
    graph.hold(tensor, tuple(graph.add(LOAD, text=name, part=part) for part in range(parts)))
    port, has_an_axis_of_1 = _port(graph, name, tensor), tensor.dim() == len(graph.shape)
    shape = "(*shape[:-1], 1)" if has_an_axis_of_1 else "shape[:-1]"
    is_frozen = port.is_float and not (tensor.requires_grad or is_upstream)
    return port.model_copy(update={"shape": shape * (port.kind is Kind.ROW), "is_frozen": is_frozen})


def _port(graph: Graph, name: str, tensor: torch.Tensor) -> Port:
    return Port(
        name=name, kind=graph.layout_of(tensor)[0], nodes=graph.in_parts(tensor), is_float=tensor.is_floating_point()
    )


def _naming(graph: Graph) -> AbstractContextManager[None]:
    """Gives each value, and its gradient, the name of the variable that holds it."""

    def see(frame: FrameType, event: str, _: object) -> Any:
        if not is_the_ops(frame.f_code.co_filename):
            return None
        for name, value in list(frame.f_locals.items()):
            if torch.is_tensor(value) and (named := graph.name(value, name)):
                with suppress(RuntimeError):
                    value.register_hook(partial(graph.note_gradient, named))
        return see

    return following(see)
