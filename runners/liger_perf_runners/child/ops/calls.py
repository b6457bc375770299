"""One forward and backward call of an op, on inputs that nothing has overwritten."""

import builtins
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import torch

from liger_perf_runners.child.ops.tensors import make_arguments, make_upstream
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.ops.wrappers import wrapped_op
from liger_perf_workflows.cases.case import Case, TensorSpec, TupleSpec
from liger_perf_workflows.lab.experiments import TRIAL_VARIABLE

Op = Callable[..., Any]


@dataclass
class Call:
    op: Op
    args: list[Any]
    upstream: list[torch.Tensor]
    # The tensors to differentiate by; left empty, they are found in the graph.
    leaves: list[torch.Tensor]
    outputs: list[torch.Tensor] = field(default_factory=list)
    gradients: list[torch.Tensor | None] = field(default_factory=list)

    def forward(self) -> None:
        self.outputs = list(_tensors(self.op(*self.args)))

    def backward(self, accumulate: bool = False, **options: Any) -> None:
        """With `accumulate` it adds to the leaves' `.grad`. The options are PyTorch's, such as `retain_graph`."""
        if outputs := [output for output in self.outputs if output.requires_grad]:
            leaves = self.leaves or leaves_of(outputs)
            if accumulate:
                torch.autograd.backward(outputs, self.upstream, inputs=leaves, **options)
                self.gradients = [leaf.grad for leaf in leaves]
            else:
                self.gradients = list(torch.autograd.grad(outputs, leaves, self.upstream, allow_unused=True, **options))

    def after_timed_pass(self) -> None:
        """Called outside the timed span."""

    def run(self) -> "Call":
        self.forward()
        self.backward()
        return self


# Makes a call ready, with its own copy of the inputs.
Contender = Callable[[], Call]


class Inputs:
    """A case's values. Several ops overwrite their inputs or the upstream gradient, so each call gets copies."""

    def __init__(self, case: Case, device: str, original: Version, filled: bool = True) -> None:
        self.case = case
        self.args = make_arguments(case, device, filled)
        self.upstream: list[torch.Tensor] = []
        self._filled = filled
        first = self.call(original)
        first.forward()
        outputs = [output for output in first.outputs if output.requires_grad]
        # Laid out as the output is, as in a model. Otherwise an op on transposed heads would be timed with a copy.
        for seed, output in enumerate(outputs):
            values = make_upstream(output, device, seed, filled)
            self.upstream.append(values if output.is_contiguous() else torch.empty_like(output).copy_(values))

    def call(self, version: Version, trial: int | None = None) -> Call:
        if trial is not None:
            setattr(builtins, TRIAL_VARIABLE, trial)
        return self.call_of(op_of(self.case, version))

    def call_of(self, op: Op) -> Call:
        args = [self._copy(arg) if torch.is_tensor(arg) else arg for arg in self.args]
        return Call(op, args, [self._copy(each) for each in self.upstream], differentiable(self.case, args))

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        unused = not self._filled and tensor.is_floating_point() and tensor.numel() > 1
        return torch.empty_like(tensor) if unused else tensor.clone()


def op_of(case: Case, version: Version) -> Op:
    version.activate()
    if version.stand_in:
        return version.stand_in(case)
    if case.wrapping:
        return wrapped_op(case, case.wrapping, getattr(version.module, case.op))
    apply: Op = getattr(version.module, case.op).apply
    passed = case.passed
    if not any(isinstance(spec, TupleSpec) for spec in case.args):
        return apply if passed == len(case.args) else lambda *args: apply(*args[:passed])

    def build(arg: Any) -> Any:
        # Each version has its own copy of the class.
        return getattr(version.module, arg.type_name)(*arg.fields) if isinstance(arg, TupleSpec) else arg

    return lambda *args: apply(*map(build, args[:passed]))


def raised_by_the_op(error: BaseException) -> bool:
    passes = (Call.forward.__code__, Call.backward.__code__)
    return any(frame.f_code in passes for frame, _ in traceback.walk_tb(error.__traceback__))


def on_copies(op: Op) -> Op:
    """As in a model, whose earlier layers make its inputs: torch.compile refuses an op that may write to a leaf."""
    return lambda *args: op(*[arg.clone() if torch.is_tensor(arg) and arg.requires_grad else arg for arg in args])


def differentiable(case: Case, args: list[Any]) -> list[torch.Tensor]:
    specs = zip(args, case.args, strict=True)
    return [arg.requires_grad_() for arg, spec in specs if isinstance(spec, TensorSpec) and spec.requires_grad]


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif is_dataclass(value) or isinstance(value, dict):
        yield from _tensors(list((value if isinstance(value, dict) else vars(value)).values()))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _tensors(each)


def leaves_of(outputs: list[torch.Tensor]) -> list[torch.Tensor]:
    return [node.variable for node in _graph_of(outputs) if hasattr(node, "variable")]


def saved_for(outputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """What backward will read. Hooks would see it too, but `torch.func` refuses to run under them."""
    nodes = _graph_of(outputs)
    names = ((node, name) for node in nodes for name in dir(node) if name.startswith(("_saved_", "saved_tensors")))
    return list(_tensors([getattr(node, name) for node, name in names]))


def stashed_for(outputs: list[torch.Tensor]) -> dict[str, list[torch.Tensor]]:
    """The attributes of a `ctx` that hold more than a number, where neither checkpointing nor autograd sees them."""
    attributes = (each for node in _graph_of(outputs) for each in getattr(node, "__dict__", {}).items())
    return {name: held for name, value in attributes if (held := [each for each in _tensors(value) if each.dim()])}


def _graph_of(outputs: list[torch.Tensor]) -> set[Any]:
    waiting: list[Any] = [output.grad_fn for output in outputs]
    seen: set[Any] = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]
    return seen
