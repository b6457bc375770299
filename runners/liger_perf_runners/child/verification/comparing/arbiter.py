"""Says which of two commits is right where their results differ: by the op in PyTorch, or by its own derivative."""

from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import Any

import torch

from liger_perf_runners.child.ops.calls import Call, Op, differentiable, op_of
from liger_perf_runners.child.ops.tensor_errors import errors, same_non_finite
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.pytorch_ops import PytorchOps
from liger_perf_runners.child.verification.comparing.discrepancies import epsilon_of
from liger_perf_runners.child.verification.playing import runs
from liger_perf_runners.child.verification.playing.reference import in_precision
from liger_perf_runners.child.verification.playing.session import Session
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.cases.twist import EXTREME, SEVERAL_BACKWARDS, Twist
from liger_perf_workflows.judging.tolerance import excesses
from liger_perf_workflows.lab.experiments import TensorCheck

Tensors = dict[str, torch.Tensor]

# Two right versions round in other places, so they agree to within this, or this many times PyTorch's own error.
_AGREEMENT_16_BIT, _AGREEMENT_FP32, _TIMES_PYTORCHS_ERROR = 0.03, 0.001, 4
_WORST_ROW_FACTOR = 4
_MOST_FP64_ELEMENTS = 2**25
# In units of the input's size, and how near a slope has to be to one of two gradients, in units of their distance.
_STEPS, _NEAR = (2**-6, 2**-8), 0.1


class Side(Enum):
    BASE = auto()
    HEAD = auto()
    # They differ, but are equally near the truth.
    BOTH = auto()


class Truth:
    """What one PyTorch version gives on a case."""

    def __init__(self, case: Case, op: Op, device: str, output_types: list[torch.Tensor], is_coarse: bool) -> None:
        self._case, self._is_coarse = case, is_coarse or case.has_half
        dtype = torch.float64 if case.main.elements <= _MOST_FP64_ELEMENTS else torch.float32
        self._exact = runs.run(case, op, device, in_precision(dtype), output_types).tensors
        self._rounded: Tensors = {}
        with suppress(Exception):  # PyTorch refuses some mixtures of dtypes.
            self._rounded = runs.run(case, op, device, like=output_types).tensors

    def knows(self, name: str) -> bool:
        """Not a result that overflows in PyTorch too, at the case's own precision."""
        rounded = self._rounded.get(name)
        return name in self._exact and (rounded is None or same_non_finite(rounded, self._exact[name]))

    def distance(self, name: str, tensor: torch.Tensor | None) -> str:
        """Empty if they agree."""
        exact = self._exact[name]
        if tensor is None or tensor.shape != exact.shape:
            return f"{name} is {'missing' if tensor is None else f'{tuple(tensor.shape)}, not {tuple(exact.shape)}'}"
        if not same_non_finite(tensor, exact):
            return f"{name} has NaN or infinite elements other than the PyTorch version's"
        own = errors(self._rounded[name], exact).mean if name in self._rounded else 0
        allowed = max(_AGREEMENT_16_BIT if self._is_coarse else _AGREEMENT_FP32, _TIMES_PYTORCHS_ERROR * own)
        off = errors(tensor, exact)
        is_near = off.mean <= allowed and off.worst_row <= _WORST_ROW_FACTOR * allowed
        return "" if is_near else f"{name} is off by {max(off.mean, off.worst_row):.1e} from the PyTorch version's"

    def sides_with(self, name: str, base: torch.Tensor | None, head: torch.Tensor | None) -> Side | None:
        agrees = [not self.distance(name, each) for each in (base, head)]
        if base is None or head is None or not all(agrees):
            return Side.BASE if agrees[0] else Side.HEAD if agrees[1] else None
        if base.dtype != head.dtype:
            usual = self._rounded[name].dtype if name in self._rounded else None
            # Keeping more digits than PyTorch does is a choice, and no fault.
            return Side.BASE if usual is base.dtype and head.itemsize < base.itemsize else None
        if self._is_further(name, head, base):
            return Side.BASE
        return Side.HEAD if self._is_further(name, base, head) else Side.BOTH

    def _is_further(self, name: str, tensor: torch.Tensor, other: torch.Tensor) -> bool:
        own, others = (errors(each, self._exact[name]) for each in (tensor, other))
        check = TensorCheck(
            name=name, elements=tensor.numel(), epsilon=epsilon_of(tensor), original=others, variant=own
        )
        return bool(excesses(check, self._case))


class Arbiter:
    def __init__(self, pytorch: PytorchOps, base: Version, device: str) -> None:
        self._pytorch, self._base, self._device = pytorch, base, device

    def knows(self, case: Case) -> bool:
        return not case.is_huge and bool(self._pytorch.of(case))

    def truths(self, case: Case, output_types: list[torch.Tensor]) -> Iterator[Truth]:
        for op in self._pytorch.of(case) if self.knows(case) else []:
            try:
                yield Truth(case, op, self._device, output_types, self._pytorch.may_round_to_16_bits(case))
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                print(f"The PyTorch version can't run {case.label}: {error!r}")

    def sides(self, case: Case, names: list[str], base: runs.Run, head: Tensors) -> dict[str, tuple[Side, str]]:
        """For each of the results that can be decided: who is right, and by whose word."""
        truths, found = list(self.truths(case, base.output_types)), {}
        for name in names:
            knowing = (truth for truth in truths if truth.knows(name))
            said = {truth.sides_with(name, base.tensors.get(name), head.get(name)) for truth in knowing} - {None}
            if len(said) == 1 and (side := said.pop()):
                found[name] = side, "the PyTorch version"
        if all(name.startswith("the gradient") for name in names):
            for name in (each for each in names if each not in found and each in base.tensors and each in head):
                if side := self._by_derivative(case, name, base, head[name]):
                    found[name] = side, "the derivative of the op's own outputs"
        return found

    def _by_derivative(self, case: Case, name: str, base: runs.Run, head: torch.Tensor) -> Side | None:
        """The outputs' slope along the difference of two gradients tells them apart."""
        places = {f"the gradient of `{case.name_of(index)}`": index for index in case.floats}
        gradients = {Side.BASE: base.tensors[name].double(), Side.HEAD: head.double()}
        is_usual = not case.has(*EXTREME, *SEVERAL_BACKWARDS, Twist.ONE_OUTPUT) and not case.is_huge
        if name not in places or not is_usual or head.shape != base.tensors[name].shape or not head.any():
            return None
        direction = gradients[Side.HEAD] - gradients[Side.BASE]
        gap, near = direction.square().sum(), set(gradients)
        with suppress(Exception):
            for step in _STEPS:
                slope = self._slope(case, places[name], direction, step, base.output_types)
                near &= {side for side, its in gradients.items() if abs(slope - (its * direction).sum()) < _NEAR * gap}
            return near.pop() if near else None
        return None

    def _slope(self, case: Case, place: int, direction: torch.Tensor, step: float, types: list[torch.Tensor]) -> Any:
        session = Session(case, op_of(case, self._base), self._device, in_precision(torch.float32), types)
        upstream = session.upstream_gradients(case.has(Twist.UNIT_UPSTREAM))
        size = step * session.arguments()[place].double().square().mean().sqrt() / direction.abs().max()
        totals = []
        for sign in (1, -1):
            args = session.arguments()
            args[place] = (args[place] + sign * size * direction).float()
            call = Call(session.op, args, [], differentiable(case, args))
            with torch.compiler.set_stance("force_eager"):
                call.forward()
            outputs = (output.detach().double() for output in call.outputs if output.requires_grad)
            totals.append(sum((output * weight).sum() for output, weight in zip(outputs, upstream, strict=True)))
        return (totals[0] - totals[1]) / (2 * size)
