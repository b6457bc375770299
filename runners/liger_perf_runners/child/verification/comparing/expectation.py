"""What the original gives on a case, and how far that is itself from the reference."""

import inspect
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from liger_perf_runners.child.ops.calls import raised_by_the_op
from liger_perf_runners.child.ops.tensor_errors import (
    count_non_finite,
    errors,
    same_non_finite,
    spoils_the_same_rows,
    widest,
)
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.exact_division import dividing_exactly
from liger_perf_runners.child.toolchain.failures import context_is_lost
from liger_perf_runners.child.toolchain.launch_hooks import function_of, watching
from liger_perf_runners.child.verification.playing import runs
from liger_perf_runners.child.verification.playing.messages import Habits
from liger_perf_runners.child.verification.playing.probing import Probed
from liger_perf_runners.child.verification.playing.reference import for_reference, nudged
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.cases.twist import EXTREME, POISONED, SEVERAL_BACKWARDS, SINGULAR, Twist
from liger_perf_workflows.judging.tolerance import FEW_ELEMENTS
from liger_perf_workflows.lab.experiments import Errors
from liger_perf_workflows.record import Refusal

_MORE_DRAWS = 6
_MORE_REPEATS = 12
_SMALL_CASE_ELEMENTS = 2**16
# A result that is this far from its own reference is garbage, and bounds nothing.
_GARBAGE, _SPOILED_BY_AN_EARLIER_BACKWARD = 0.5, 0.05
_TWIN_ELEMENTS = 2**24


class NoMeasure(Refusal):
    """The original runs, but its results bound nothing."""


@dataclass(frozen=True)
class Observation:
    """The original's own run."""

    run: runs.Run
    refuses_again: bool
    reached: set[int]


@dataclass(frozen=True)
class Expectation:
    case: Case
    version: Version
    device: str
    original: runs.Run
    habits: Habits
    reference: dict[str, torch.Tensor]
    own_errors: dict[str, Errors]
    # Whether the reference ran on inputs raised to fp32.
    raised: bool = False
    # By name, why the original's result is no measure for the variant's.
    garbage: dict[str, str] = field(default_factory=dict)
    reached: set[int] = field(default_factory=set)
    # The original refuses another backward, so its results are those of separate calls. The variant may refuse too.
    refuses_again: bool = False

    def widest_error(self, name: str) -> Errors:
        """The error of a few numbers can be near zero by luck, so it is drawn again on neighbouring inputs."""
        tensor, case = self.original.tensors[name], self.case
        # Beside inputs of 16 bits, the original may give the reference's very bits in fp32.
        is_exact = case.has_half and tensor.dtype is torch.float32
        is_small = tensor.numel() < FEW_ELEMENTS or case.main.elements <= _SMALL_CASE_ELEMENTS
        # However wide a row is, its elements share the error of a sum over it.
        has_few_rows = case.main.elements < FEW_ELEMENTS * case.width
        if case.is_huge or self.refuses_again or not (is_small or has_few_rows or is_exact):
            return self.own_errors[name]
        return widest([self.own_errors[name], *(each[name] for each in self._draws)])

    def non_finite_fault(self, name: str, actual: torch.Tensor) -> str:
        """Empty if there is none. Where the original writes nothing, a variant may write anything."""
        wanted, case = self.original.tensors[name], self.case
        if same_non_finite(actual, wanted) or (case.has(*POISONED) and spoils_the_same_rows(actual, wanted)):
            return ""
        if case.has(*SINGULAR):
            actual = wanted.where(wanted.isnan(), actual)
        elif not case.is_huge and not self.refuses_again and wanted.isnan().any():
            unpoisoned = runs.run(case, self.version, self.device, poison=0).tensors[name]
            actual = wanted.where(wanted.isnan() & unpoisoned.isfinite(), actual)
        if same_non_finite(actual, wanted):
            return ""
        counts = f"{count_non_finite(actual):,} against {count_non_finite(wanted):,}, of {wanted.numel():,}"
        return f"{name} has unwritten, NaN or infinite elements other than the original's ({counts})"

    def always_repeats(self, names: set[str]) -> set[str]:
        """Those of the results that the original gives bit for bit on every run."""
        names = set() if self.refuses_again else names - self.habits.unrepeatable - self.garbage.keys()

        def excuse_atomics(kernel: Any, *_: Any) -> bool:
            # Their order can be the same many times in a row, by luck.
            if "atomic_" in inspect.getsource(function_of(kernel)):
                names.clear()
            return True

        with watching(excuse_atomics):
            for _ in range(_MORE_REPEATS):
                if names:
                    names -= runs.differing(self.original, runs.run(self.case, self.version, self.device))
        return names

    @cached_property
    def exactly_divided(self) -> dict[str, torch.Tensor]:
        """The reference once more, where inputs are coarse enough to tie with a quotient. Empty if there is none."""
        if self.device != "cuda" or not (self.raised or self.case.is_huge) or self.refuses_again:
            return {}
        with dividing_exactly(), suppress(torch.OutOfMemoryError):
            case = self.case.without(Twist.COMPILED)
            return runs.run(case, self.version, self.device, self._refer, self.original.output_types).tensors
        return {}

    @cached_property
    def _draws(self) -> list[dict[str, Errors]]:
        return [self._draw(seed) for seed in range(1, 1 + _MORE_DRAWS)]

    def _refer(self, value: Any) -> Any:
        return for_reference(raised=True)(value) if self.raised else value

    def _draw(self, seed: int) -> dict[str, Errors]:
        case, nudge, again = self.case.without(Twist.COMPILED), nudged(seed), nudged(seed + _MORE_DRAWS)
        moved = runs.run(case, self.version, self.device, nudge)
        reference = runs.run(
            case, self.version, self.device, lambda x: again(self._refer(nudge(x))), moved.output_types
        )
        return {name: errors(tensor, reference.tensors[name]) for name, tensor in moved.tensors.items()}


def observe(case: Case, probed: Probed, device: str, is_probed: bool) -> Observation:
    with probed.noting(case, is_probed) as reached:
        original, refuses_again = _original(case, probed.version, device)
    return Observation(original, refuses_again, reached)


def expect(case: Case, probed: Probed, device: str, closely: bool, seen: Observation | None) -> Expectation:
    """Raises if the original fails the case. A huge one has not been observed."""
    if seen is None:
        return _expect_huge(case, probed, device)
    version, original, refuses_again, reached = probed.version, seen.run, seen.refuses_again, seen.reached
    reference, raised = _reference(case, version, device, original)
    repeats = [original, runs.run(case, version, device)] if device == "cuda" and not refuses_again else [original]
    for name in sorted(original.habits.overrun):
        raise NoMeasure(f"it writes past the end of {name}")
    if case.is_invented and not case.has(*EXTREME) and any(map(count_non_finite, original.tensors.values())):
        # On a GPU, that is all that shows of a call which makes it read outside its tensors.
        raise NoMeasure("it gives NaN or infinite elements")
    for name in sorted(name for name, each in original.tensors.items() if not _is_like(each, reference.get(name))):
        raise NoMeasure(f"{name} has another shape in its reference")
    own = {name: widest([errors(each.tensors[name], reference[name]) for each in repeats]) for name in original.tensors}
    found = {name: _garbage(case, name, each, reference[name], own[name]) for name, each in original.tensors.items()}
    if all(found.values()) and found:
        raise NoMeasure(next(iter(found.values())))
    habits = runs.closer_look(case, version, device, original) if closely else original.habits
    habits = habits.model_copy(update={"unrepeatable": runs.differing(original, repeats[-1])})
    garbage = {name: cause for name, cause in found.items() if cause}
    return Expectation(case, version, device, original, habits, reference, own, raised, garbage, reached, refuses_again)


def _original(case: Case, version: Version, device: str) -> tuple[runs.Run, bool]:
    try:
        return runs.run(case, version, device), False
    except Exception as error:
        if not (case.has(*SEVERAL_BACKWARDS) and raised_by_the_op(error)) or _ends_the_case(error, device):
            raise
    once = runs.run(case.without(*SEVERAL_BACKWARDS), version, device)
    return runs.run(case, version, device, like=once.output_types), True


def _is_like(tensor: torch.Tensor, reference: torch.Tensor | None) -> bool:
    return reference is not None and tensor.shape == reference.shape


def _garbage(case: Case, name: str, tensor: torch.Tensor, reference: torch.Tensor, own: Errors) -> str:
    if not (same_non_finite(tensor, reference) or (case.has(*POISONED) and spoils_the_same_rows(tensor, reference))):
        return f"{name} has NaN or infinite elements that its reference doesn't"
    if own.mean > (_SPOILED_BY_AN_EARLIER_BACKWARD if case.has(*SEVERAL_BACKWARDS) else _GARBAGE):
        return f"{name} is off by {own.mean:.1e} from its own reference"
    return ""


def _reference(case: Case, version: Version, device: str, original: runs.Run) -> tuple[dict[str, torch.Tensor], bool]:
    if case.has_half:
        try:
            return runs.run(case, version, device, for_reference(raised=True), original.output_types).tensors, True
        except Exception as error:
            # Some ops refuse fp32, or have too little shared memory for it.
            if _ends_the_case(error, device):
                raise
    return runs.run(case, version, device, for_reference(raised=False), original.output_types).tensors, False


def _ends_the_case(error: Exception, device: str) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or context_is_lost(device)


def _expect_huge(case: Case, probed: Probed, device: str) -> Expectation:
    """No reference fits beside it. The original stands in, with the errors that it has on fewer rows."""
    fewer_rows = case.resized(rows=min(max(case.rows * _TWIN_ELEMENTS // case.main.elements, 1), case.rows))
    fewer_rows = fewer_rows.without(Twist.HUGE)
    twin = expect(fewer_rows, probed, device, closely=False, seen=observe(fewer_rows, probed, device, is_probed=False))
    torch.cuda.empty_cache()
    try:
        original = runs.run(case, probed.version, device)
    finally:
        if not context_is_lost(device):
            torch.cuda.empty_cache()
    for name, tensor in original.tensors.items():
        if twin.reference[name].isfinite().all() and not same_non_finite(
            tensor, tensor.new_zeros(()).expand_as(tensor)
        ):
            raise NoMeasure(f"{name} has unwritten, NaN or infinite elements")
    return Expectation(
        case, probed.version, device, original, original.habits, original.tensors, twin.own_errors, garbage=twin.garbage
    )
