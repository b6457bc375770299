"""What the original gives on a case, and how far that is itself from the reference."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch

from liger_perf_runners.worker.failures import context_is_lost
from liger_perf_runners.worker.judging import runs
from liger_perf_runners.worker.judging.errors import count_non_finite, errors, same_non_finite, widest
from liger_perf_runners.worker.judging.messages import Habits
from liger_perf_runners.worker.judging.reference import for_reference, nudged
from liger_perf_runners.worker.launches import watching
from liger_perf_runners.worker.tensors import laid_out
from liger_perf_runners.worker.versions import Version
from liger_perf_workflows.cases import Case, Twist
from liger_perf_workflows.experiments import Errors
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.tolerance import FEW_ELEMENTS

_MORE_DRAWS = 6
_MORE_REPEATS = 12
# A large result that is this far from its own reference is garbage, and bounds nothing.
_GARBAGE = 0.5
_TWIN_ELEMENTS = 2**24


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

    def widest_error(self, name: str) -> Errors:
        """The error of a few numbers can be near zero by luck, so it is drawn again on neighbouring inputs."""
        if self.original.tensors[name].numel() >= FEW_ELEMENTS or self.case.is_huge:
            return self.own_errors[name]
        return widest([self.own_errors[name], *(self._draw(seed, name) for seed in range(1, 1 + _MORE_DRAWS))])

    def non_finite_fault(self, name: str, actual: torch.Tensor) -> str:
        """Empty if there is none. Where the original writes nothing, a variant may write anything."""
        wanted = self.original.tensors[name]
        if same_non_finite(actual, wanted):
            return ""
        if not self.case.is_huge and wanted.isnan().any():
            unpoisoned = runs.run(self.case, self.version, self.device, poison=0).tensors[name]
            actual = wanted.where(wanted.isnan() & unpoisoned.isfinite(), actual)
        if same_non_finite(actual, wanted):
            return ""
        counts = f"{count_non_finite(actual):,} against {count_non_finite(wanted):,}, of {wanted.numel():,}"
        return f"{name} has unwritten, NaN or infinite elements other than the original's ({counts})"

    def always_repeats(self, names: set[str]) -> set[str]:
        """Those of the results that the original gives bit for bit on every run."""
        names = names - self.habits.unrepeatable

        def excuse_atomics(kernel: Any, *_: Any) -> bool:
            # Their order can be the same many times in a row, by luck.
            if "atomic_" in inspect.getsource(kernel.fn):
                names.clear()
            return True

        with watching(excuse_atomics):
            for _ in range(_MORE_REPEATS):
                if names:
                    names -= runs.differing(self.original, runs.run(self.case, self.version, self.device))
        return names

    def _draw(self, seed: int, name: str) -> Errors:
        case, nudge, refer = _eager(self.case), nudged(seed), for_reference(self.raised, seed + _MORE_DRAWS)
        moved = runs.run(case, self.version, self.device, lambda value: laid_out(nudge(value), case.twist))
        reference = runs.run(case, self.version, self.device, lambda value: refer(nudge(value)), like=moved)
        return errors(moved.tensors[name], reference.tensors[name])


def expect(case: Case, version: Version, device: str, closely: bool) -> Expectation:
    """Raises if the original fails the case."""
    if case.is_huge:
        return _expect_huge(case, version, device)
    original = runs.run(case, version, device)
    reference, raised = _reference(_eager(case), version, device, original)
    repeats = [original, runs.run(case, version, device)] if device == "cuda" else [original]
    own = {name: widest([errors(each.tensors[name], reference[name]) for each in repeats]) for name in original.tensors}
    for name in sorted(original.habits.overrun):
        raise Refusal(f"it writes past the end of {name}")
    for name, tensor in original.tensors.items():
        if not same_non_finite(tensor, reference[name]):
            raise Refusal(f"{name} has NaN or infinite elements that its reference doesn't")
        if own[name].mean > _GARBAGE and tensor.numel() >= FEW_ELEMENTS:
            # With an upstream gradient of ones, that of anything normalized is pure rounding error.
            excuse = ", which is harmless if its true value is zero" * (case.twist is Twist.UNIT_UPSTREAM)
            raise Refusal(f"{name} is off by {own[name].mean:.1e} from its own reference{excuse}")
    habits = runs.closer_look(case, version, device, original) if closely else original.habits
    habits = habits.model_copy(update={"unrepeatable": runs.differing(original, repeats[-1])})
    return Expectation(case, version, device, original, habits, reference, own, raised)


def _reference(case: Case, version: Version, device: str, original: runs.Run) -> tuple[dict[str, torch.Tensor], bool]:
    if case.has_half:
        try:
            return runs.run(case, version, device, for_reference(raised=True), like=original).tensors, True
        except Exception as error:
            # Some ops refuse fp32, or have too little shared memory for it.
            if isinstance(error, torch.OutOfMemoryError) or context_is_lost(device):
                raise
    return runs.run(case, version, device, for_reference(raised=False), like=original).tensors, False


def _expect_huge(case: Case, version: Version, device: str) -> Expectation:
    """No reference fits beside it. The original stands in, with the errors that it has on fewer rows."""
    fewer_rows = case.resized(rows=min(max(case.rows * _TWIN_ELEMENTS // case.main.elements, 1), case.rows))
    twin = expect(fewer_rows.model_copy(update={"twist": None}), version, device, closely=False)
    torch.cuda.empty_cache()
    try:
        original = runs.run(case, version, device)
    finally:
        if not context_is_lost(device):
            torch.cuda.empty_cache()
    for name, tensor in original.tensors.items():
        if twin.reference[name].isfinite().all() and not same_non_finite(
            tensor, tensor.new_zeros(()).expand_as(tensor)
        ):
            raise Refusal(f"{name} has unwritten, NaN or infinite elements")
    return Expectation(case, version, device, original, original.habits, original.tensors, twin.own_errors)


def _eager(case: Case) -> Case:
    return case.model_copy(update={"twist": None}) if case.twist is Twist.COMPILED else case
