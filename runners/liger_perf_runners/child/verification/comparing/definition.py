"""Holds a new op to its PyTorch definition: in fp64, within that definition's own error in the case's dtype."""

from functools import cached_property
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from liger_perf_runners.child.ops.calls import Op
from liger_perf_runners.child.ops.tensor_errors import errors, widest
from liger_perf_runners.child.toolchain.torch_internals import tree_map
from liger_perf_runners.child.verification.comparing.discrepancies import doubts, epsilon_of, stashing
from liger_perf_runners.child.verification.playing import runs
from liger_perf_runners.child.verification.playing.messages import Answer
from liger_perf_runners.child.verification.playing.reference import in_precision, nudged
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.cases.twist import POISONED, Twist
from liger_perf_workflows.judging.tolerance import excesses
from liger_perf_workflows.lab.experiments import CaseCheck, Cause, TensorCheck

_DRAWS = 4


class Definition:
    """On one case. It raises if PyTorch itself refuses the call."""

    def __init__(self, case: Case, op: Op, device: str) -> None:
        # A fused op keeps its inputs' dtype under autocast, as Liger's do.
        self._case, self._op, self._device = case.without(Twist.COMPILED, Twist.AUTOCAST), op, device
        self._rounded = runs.run(self._case, op, device)
        self._exact = self._in_fp64(lambda value: value)

    def check(self, case: Case, answer: Answer, results: dict[str, torch.Tensor]) -> CaseCheck:
        if answer.cause is Cause.REFUSED:
            return CaseCheck(case=case, original_failure=f"it {answer.faults[0]}, and PyTorch doesn't")
        # Autograd hands a fused op zeros for an output that isn't used, so it gives zeros where PyTorch gives nothing.
        extra = (name for name in results.keys() - self._rounded.tensors.keys() if case.has(Twist.ONE_OUTPUT))
        zeros = {name for name in extra if not results[name].any()}
        results = {name: its for name, its in results.items() if name not in zeros}
        faults = [f"it {each}" for each in answer.faults] or self._misconduct(answer, zeros)
        if faults:
            return CaseCheck(case=case, faults=faults, cause=answer.cause)
        faults = list(filter(None, (self._non_finite_fault(name, its) for name, its in results.items())))
        tensors = [self._measured(name, its) for name, its in results.items()]
        unsure = list(doubts(answer.habits, self._rounded.habits))
        return CaseCheck(case=case, tensors=tensors, faults=faults, doubts=unsure, reached=answer.reached)

    def _misconduct(self, answer: Answer, excused: set[str]) -> list[str]:
        wanted, habits = runs.outlines(self._rounded.tensors), answer.habits
        others = sorted(
            name
            for name in (wanted.keys() | answer.tensors.keys()) - excused
            if wanted.get(name) != answer.tensors.get(name)
        )
        return [
            *(
                f"{name} is {answer.tensors.get(name, 'missing')}, and PyTorch's is {wanted.get(name, 'missing')}"
                for name in others
            ),
            *(f"it overwrites {name}" for name in sorted(habits.overwritten)),
            *(f"it writes past the end of {name}" for name in sorted(habits.overrun)),
            *(f"it keeps {name} in memory after backward" for name in sorted(habits.retained)),
            *map(stashing, sorted(habits.stashed)),
            *(f"{name} comes from PyTorch, not from a Triton kernel" for name in sorted(habits.without_triton)),
        ]

    def _non_finite_fault(self, name: str, actual: torch.Tensor) -> str:
        rounded, is_known = self._rounded.tensors[name], self._is_known(name)
        is_lost = ~(rounded.isfinite() | self._exact[name].isfinite())
        if self._case.has(*POISONED) and not self._is_undefined(name) and is_lost.any() and actual.isfinite().all():
            return f"{name} is finite, though a NaN went in and PyTorch's has it"
        # How far a NaN spreads through a gradient depends on the order of products with zero.
        may_spread = self._case.has(*POISONED, Twist.MINUS_INFINITY, Twist.MASKED_START) and "gradient" in name
        if (is_known & ~actual.isfinite()).any() and not (may_spread and not self._is_all_finite):
            return f"{name} has unwritten, NaN or infinite elements where PyTorch's has none"
        is_infinite = rounded.isinf() & (rounded == self._exact[name])
        if "gradient" not in name and (is_infinite & actual.isfinite()).any():
            return f"{name} is finite where PyTorch's is infinite"
        return ""

    @cached_property
    def _is_all_finite(self) -> bool:
        return all(self._is_known(name).all() for name in self._exact)

    def _is_undefined(self, name: str) -> bool:
        """The slope at a NaN: PyTorch's own kernels and their decompositions differ there. The output must show it."""
        return self._case.has(Twist.NAN) and "gradient" in name

    def _is_known(self, name: str) -> torch.Tensor:
        rounded = self._rounded.tensors[name]
        known = rounded.isfinite() & self._exact[name].to(rounded.dtype).isfinite()
        for output in (its for key, its in self._exact.items() if self._is_undefined(name) and "gradient" not in key):
            known = known & ~output.isnan() if output.shape == known.shape else known
        return known

    def _measured(self, name: str, actual: torch.Tensor) -> TensorCheck:
        counts = self._is_known(name) & actual.isfinite()
        exact = self._exact[name].where(counts, 0)
        check = TensorCheck(
            name=name,
            elements=int(counts.sum()),
            epsilon=epsilon_of(actual),
            original=errors(self._rounded.tensors[name].where(counts, 0), exact),
            variant=errors(actual.where(counts, 0), exact),
        )
        # A nudge would part the values that are meant to be equal.
        if excesses(check, self._case) and not self._case.has(Twist.TIES):
            moved = (
                errors(each[name].where(counts & each[name].isfinite(), exact), exact) for each in self._neighbours
            )
            nearby = (errors(rounded[name], its[name]) for rounded, its in self._nearby)
            return check.model_copy(update={"original": widest([check.original, *moved, *nearby])})
        return check

    @cached_property
    def _neighbours(self) -> list[dict[str, torch.Tensor]]:
        """What one rounding of the inputs in fp32 does. PyTorch's own error can be smaller than that by luck."""
        wide, nudges = in_precision(torch.float32), map(nudged, range(_DRAWS))
        return [self._in_fp64(lambda value, nudge=nudge: nudge(wide(value))) for nudge in nudges]

    @cached_property
    def _nearby(self) -> list[tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]]:
        """PyTorch's results and the exact ones on like inputs. One number's error says little of the next one's."""

        def shifted(share: float) -> Any:
            return lambda value: value * share if torch.is_tensor(value) and value.is_floating_point() else value

        changes = [shifted(1 - 2**-7 * draw) for draw in range(1, _DRAWS + 1)]
        return [(runs.run(self._case, self._op, self._device, each).tensors, self._in_fp64(each)) for each in changes]

    def _in_fp64(self, change: Any) -> dict[str, torch.Tensor]:
        widen = in_precision(torch.float64)
        op, types = _staying_in_fp64(self._op), self._rounded.output_types
        return runs.run(self._case, op, self._device, lambda value: widen(change(value)), types).tensors


class _WithoutCastsToFp32(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        func = torch.Tensor.double if func is torch.Tensor.float else func
        args, kwargs = tree_map(lambda each: torch.float64 if each is torch.float32 else each, (args, kwargs or {}))
        return func(*args, **kwargs)


def _staying_in_fp64(op: Op) -> Op:
    """A definition's casts to fp32 are meant to widen."""

    def call(*args: Any) -> Any:
        with _WithoutCastsToFp32():
            return op(*args)

    return call
