"""The forwards and backwards of one case, with all that they hand out and all that they should leave alone."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from liger_perf_runners.child.ops import twisted_tensors
from liger_perf_runners.child.ops.calls import Call, Op, differentiable, on_copies, stashed_for
from liger_perf_runners.child.ops.tensors import make_arguments, make_upstream
from liger_perf_runners.child.verification.playing.memory_checks import NarrowOffsets, add_canary, canary_is_broken
from liger_perf_runners.child.verification.playing.messages import Habits
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.cases.twist import Twist

# Changes an argument or an upstream gradient before the call.
Change = Callable[[Any], Any]

# Whether each backward through one graph gets an upstream gradient of exactly 1. Only the last frees the graph.
_SEQUENCES = {
    Twist.RETAINED: (True, True, False),
    Twist.RETAINED_AFTER_SCALING: (False, True, False),
    Twist.ACCUMULATED: (True, True, False, True),
}


@dataclass
class Session:
    case: Case
    op: Op
    device: str
    change: Change
    # For a reference, which runs plainly: no layout, autocast or compiler, and a forward for each backward. Its
    # upstream gradients are made for these outputs, so that they hold the same values as the original's.
    like: list[torch.Tensor] | None
    filled: bool = True
    offsets: NarrowOffsets | None = None

    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    # The outputs that take an upstream gradient, with no memory behind them.
    output_types: list[torch.Tensor] = field(default_factory=list)
    # Results that are not plain tensors.
    impostors: list[str] = field(default_factory=list)
    _differentiable: set[str] = field(default_factory=set)
    _stashed: set[str] = field(default_factory=set)
    _has_a_graph: bool = False
    # Each with a copy of it, or None where there is no room for one.
    _watched: dict[str, tuple[torch.Tensor, torch.Tensor | None]] = field(default_factory=dict)

    def arguments(self, seed: int = 0) -> list[Any]:
        args = make_arguments(self.case, self.device, self.filled, seed)
        args = [
            self.change(arg) for arg in (twisted_tensors.with_twisted_values(args, self.case) if self.filled else args)
        ]
        return args if self.like is not None else twisted_tensors.laid_out(args, self.case)

    def play(self, args: list[Any]) -> None:
        case, first = self.case, self._forward(args)
        sequence = next(
            (ones for twist, ones in _SEQUENCES.items() if case.has(twist)), (case.has(Twist.UNIT_UPSTREAM),)
        )
        second = self._forward(self.arguments(seed=2), " in a second call") if case.has(Twist.TWO_FORWARDS) else None
        for number, ones in enumerate(sequence):
            call = self._forward(args, None) if number and self.like is not None else first
            is_last, tag = number == len(sequence) - 1, f" after backward {number + 1}" * bool(number)
            self._backward(call, args, tag, ones, seed=10 * number, retain=not is_last)
        if second:
            self._backward(second, second.args, " in a second call", ones=False, seed=10, retain=False)

    def upstream_gradients(self, ones: bool, seed: int = 0) -> list[torch.Tensor]:
        types = self.output_types if self.like is None else self.like
        return [self._upstream(each, ones, seed + number) for number, each in enumerate(types)]

    def habits(self) -> Habits:
        watched = self._watched.items()
        return Habits(
            differentiable=self._differentiable,
            overwritten={name for name, (now, copy) in watched if copy is not None and not same_bits(now, copy)},
            overrun={name for name, (now, _) in watched if canary_is_broken(now) or _gaps_are_written(now)},
            narrow_offsets=self.offsets.passes if self.offsets else set(),
            stashed=self._stashed,
            has_a_graph=self._has_a_graph,
        )

    def _forward(self, args: list[Any], tag: str | None = "") -> Call:
        """With no tag, its outputs are known already."""
        call = Call(self._used_op(), args, [], differentiable(self.case, args))
        for index, arg in enumerate(args if tag is not None else ()):
            self._watch(f"`{self.case.name_of(index)}`{tag}", arg)
        half = torch.float16 if self.device == "cpu" else torch.bfloat16
        is_cast = self.case.has(Twist.AUTOCAST) and self.like is None
        with torch.autocast(self.device, half) if is_cast else nullcontext(), self._in_pass("forward"):
            call.forward()
        for index, output in enumerate(call.outputs if tag is not None else ()):
            self._hand_out(f"output {index}{tag}", output, copy=True)
            self._differentiable |= {f"output {index}"} if output.requires_grad else set()
        self._stashed.update(stashed_for(call.outputs))
        self.output_types = [torch.empty_like(each, device="meta") for each in call.outputs if each.requires_grad]
        return call

    def _used_op(self) -> Op:
        case, op = self.case, self.op
        if self.like is not None:
            return on_copies(op) if case.has(*_SEQUENCES) else op
        if case.is_compiled:
            return torch.compile(on_copies(op), dynamic=False)
        if case.has(Twist.CHECKPOINTED):
            return lambda *args: checkpoint(on_copies(op), *args, use_reentrant=False)
        if case.has(Twist.ACCUMULATED):
            # Behind a view, PyTorch may keep as `.grad` the very memory that the op hands out.
            return lambda *args: op(*[arg.view_as(arg) if _is_trained(arg) else arg for arg in args])
        return op

    def _backward(self, call: Call, args: list[Any], tag: str, ones: bool, seed: int, retain: bool) -> None:
        case, call.upstream = self.case, self.upstream_gradients(ones, seed)
        for detail in case.details(Twist.ONE_OUTPUT) if call.upstream else ():
            used = min(int(detail), len(call.upstream) - 1)
            call.outputs, call.upstream = [[e for e in call.outputs if e.requires_grad][used]], [call.upstream[used]]
        for number, each in enumerate(call.upstream):
            self._watch(f"the upstream gradient{f' {number}' * bool(number)}{tag}", each)
        accumulate, create_graph = case.has(Twist.ACCUMULATED), case.has(Twist.CREATE_GRAPH)
        with self._in_pass("backward"):
            call.backward(accumulate, retain_graph=retain or create_graph, create_graph=create_graph)
        names = {id(arg): case.name_of(index) for index, arg in enumerate(args)}
        for leaf, gradient in zip(call.leaves, call.gradients, strict=False):
            if gradient is not None:
                self._has_a_graph |= gradient.requires_grad
                name = f"the gradient of `{names[id(leaf)]}`{tag}"
                self._hand_out(name, gradient, copy=retain or case.has(Twist.TWO_FORWARDS), is_ours=accumulate)

    def _upstream(self, output: torch.Tensor, ones: bool, seed: int) -> torch.Tensor:
        case, upstream = self.case, make_upstream(output, self.device, seed, self.filled)
        if ones:
            # `.sum().backward()` gives one value, with strides of 0.
            upstream = (
                upstream.new_ones(()).expand(output.shape) if case.has(Twist.UNIT_UPSTREAM) else upstream.fill_(1)
            )
        for first in map(int, case.details(Twist.MASKED_UPSTREAM)):
            rows = upstream.fill_(first).flatten(0, -2) if upstream.dim() > 1 else upstream.fill_(first).view(-1)
            rows[1::2] = 1 - first
        if case.has(Twist.INFINITE_UPSTREAM):
            twisted_tensors.poison(upstream, math.inf)
        upstream = self.change(upstream)
        if self.like is None and case.has(Twist.STRIDED_UPSTREAM, Twist.TRANSPOSED):
            upstream = (
                twisted_tensors.transposed(upstream) if case.has(Twist.TRANSPOSED) else twisted_tensors.sliced(upstream)
            )
        return upstream.requires_grad_() if case.has(Twist.CREATE_GRAPH) else upstream

    def _hand_out(self, name: str, tensor: torch.Tensor, copy: bool, is_ours: bool = False) -> None:
        """`.grad` is ours: PyTorch itself adds to it."""
        self.impostors += [name] * (type(tensor) is not torch.Tensor)
        self.tensors[name] = tensor.detach().clone() if copy else tensor.detach()
        self._watched[name] = tensor, self.tensors[name] if copy and not (is_ours or self.case.is_huge) else None

    def _watch(self, name: str, value: Any) -> None:
        if torch.is_tensor(value) and not self.case.is_huge and self.filled and self.like is None:
            add_canary(value)
            self._watched[name] = value, value.detach().clone()

    def _in_pass(self, name: str) -> Any:
        return self.offsets.noting(name) if self.offsets else nullcontext()


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return torch.equal(first, second) or bool(((first == second) | (first.isnan() & second.isnan())).all())


def _is_trained(value: Any) -> bool:
    return torch.is_tensor(value) and value.requires_grad


def _gaps_are_written(tensor: torch.Tensor) -> bool:
    """A sliced input has NaN between its rows, where a model would have other data."""
    whole = twisted_tensors.CUT_FROM.get(tensor)
    return whole is not None and int(whole.isnan().sum() - tensor.isnan().sum()) < whole.numel() - tensor.numel()
