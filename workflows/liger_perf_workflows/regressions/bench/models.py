"""A change to a model's forward or to the monkey patch, judged by a small model's outputs, gradients and step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from liger_perf_workflows.cases.model import TEXT_ONLY
from liger_perf_workflows.coverage.places import Place
from liger_perf_workflows.lab.protocol import CannotTime, Lab
from liger_perf_workflows.liger.affected_kernels import Change
from liger_perf_workflows.liger.name_graph import Name
from liger_perf_workflows.liger.patched_models import flags_of, patch_functions, patches_models
from liger_perf_workflows.liger.paths import MONKEY_PATCH, TYPE_MAP
from liger_perf_workflows.options.model_requests import StepRequest
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.bench.forwards import changed_names
from liger_perf_workflows.regressions.bench.scope import Scope
from liger_perf_workflows.regressions.records import KernelBench
from liger_perf_workflows.regressions.step_timing import StepSubject
from liger_perf_workflows.training.setup import tiny_training, training_for
from liger_perf_workflows.training.validation import (
    BRIEF_TRIALS,
    TrialResult,
    Validator,
    every_trial,
    with_other_settings,
)

# A shared helper reaches dozens of models. Those after the first few get every trial only for a change of their own.
_MOST_TIMED = 3
# A type's own widths, so that the GPU and not the host decides the time.
_SMALL = {"num_layers": 2, "batch_size": 2, "seq_len": 1024}


@dataclass(frozen=True)
class ChangedModel:
    model_type: str
    # The change, less what it only borrows through another model's patch function, as for its text model.
    owned: set[Name]
    in_full: bool = False
    is_timed: bool = False


def changed_models(scope: Scope) -> list[ChangedModel]:
    """One type for each patch function that reaches the change, those that own most of it first."""
    models, tried = list[ChangedModel](), set[Name]()
    for place, model in enumerate(sorted(_reaching(scope), key=lambda each: -len(each.owned))):
        is_timed = place < _MOST_TIMED and bool(model.owned)
        in_full = model.in_full or is_timed or not model.owned <= tried
        models.append(replace(model, in_full=in_full, is_timed=is_timed))
        tried |= model.owned
    return models


def _reaching(scope: Scope) -> Iterable[ChangedModel]:
    changed, found = {name for name in scope.changed if patches_models(name[0])}, dict[str, ChangedModel]()
    before, after = patch_functions(scope.base), patch_functions(scope.head)
    for model_type, function in after.items() if changed and not scope.named else ():
        if before.get(model_type) != function:
            owned = {(MONKEY_PATCH, function)} | (changed & scope.run_by(MONKEY_PATCH, [function]))
            found[model_type] = ChangedModel(model_type, owned, in_full=True)
        elif function not in found and scope.run_by(MONKEY_PATCH, [function]) & changed:
            others = {(MONKEY_PATCH, each) for each in (*after.values(), TYPE_MAP) if each != function}
            found[function] = ChangedModel(model_type, changed & scope.run_by(MONKEY_PATCH, [function], without=others))
    return found.values()


@dataclass(frozen=True)
class ModelJudge:
    lab: Lab
    scope: Scope
    # The change's places that haven't run yet, by number. Those that run here are taken out.
    unreached: dict[int, Place]

    def judged(self, model: ChangedModel) -> KernelBench:
        is_old = model.model_type in patch_functions(self.scope.base)
        judged = KernelBench(kernel=model.model_type, change=Change.CHANGED if is_old else Change.NEW)
        try:
            judged = self._validated(judged, model)
            is_timed = is_old and model.is_timed and judged.trials and not judged.fault
            return self._timed(judged) if is_timed else judged
        except CannotTime:
            raise
        except Refusal as obstacle:
            return judged.model_copy(update={"obstacles": [str(obstacle)]})

    def _validated(self, judged: KernelBench, model: ChangedModel) -> KernelBench:
        scope, validator = self.scope, Validator(self.lab, tiny_training(self.lab, judged.kernel))
        trials = list(BRIEF_TRIALS)
        if model.in_full:
            trials = [
                *every_trial(flags_of(scope.head, judged.kernel)),
                *with_other_settings(self.lab, validator.training),
            ]
        places = {number: its for number, its in self.unreached.items() if not (its.in_kernel or its.is_removed)}
        head = validator.results(trials, scope.patch, places)
        for number in validator.reached & self.unreached.keys():
            del self.unreached[number]
        base = validator.results(trials) if judged.change is Change.CHANGED else [None] * len(head)
        found: dict[str, list[str]] = {"failures": [], "fixes": [], "changes": [], "obstacles": [], "notes": []}
        labels = defaultdict[tuple[str, str], list[str]](list)
        for before, after in zip(base, head, strict=True):
            if finding := _finding(before, after, borrows=not model.owned):
                labels[finding].append(after.trial.label)
        for (field, words), (first, *others) in labels.items():
            more = f", and in {len(others)} more" * bool(others)
            found[field].append(f"In {first}{more}: {words}")
        if model.in_full:
            found["obstacles"] += self._untried(model.owned, head)
            found["notes"] += [TEXT_ONLY] * (not validator.training.model.is_causal)
        # A trial that is wrong at the base too has shown nothing.
        shown = (
            not (its.skipped_because or (its.fault and old and old.fault)) for old, its in zip(base, head, strict=True)
        )
        return judged.model_copy(update={**found, "trials": sum(shown)})

    def _untried(self, owned: set[Name], results: list[TrialResult]) -> Iterator[str]:
        forwards, seen = {each.forward for each in results}, {name for each in results for name in each.in_and_out}
        for path, function in sorted(each for each in owned if each[1] in forwards):
            before, after = (each.by_path.get(path, "") for each in (self.scope.base, self.scope.head))
            for name in (each for each in changed_names(before, after, function) if each not in seen):
                yield f"The change to `{function}` concerns `{name}`, which no trial passes or gets back."

    def _timed(self, judged: KernelBench) -> KernelBench:
        request = StepRequest.model_validate({"subject": "step", "model": judged.kernel, **_SMALL})
        subject = StepSubject(self.lab, judged.kernel, training_for(self.lab, request, may_cut=True))
        return judged.model_copy(update={"cells": subject.against(self.scope.head.by_path).cells})


def _finding(before: TrialResult | None, after: TrialResult, borrows: bool) -> tuple[str, str] | None:
    """The field of a `KernelBench` that it belongs in, and its words."""
    if after.fault and before and before.fault:
        # A model that can't be judged must not look as if it had passed, unless the change is another model's.
        is_inherited = before.fault == after.fault and (borrows or after.trial not in BRIEF_TRIALS)
        return "notes" if is_inherited else "obstacles", f"the base is wrong too. {after.fault}"
    if after.fault:
        return "failures", after.fault
    if after.skipped_because:
        return ("changes", f"it is now refused. {after.skipped_because}") if before and before.calls else None
    if before and before.fault:
        return "fixes", f"the base is wrong. {before.fault}"
    if not after.calls and after.trial in BRIEF_TRIALS and (before is None or before.calls):
        return "failures", "none of Liger's ops runs."
    if lost := sorted(
        kernel for kernel, n in (before.calls if before else {}).items() if after.calls.get(kernel, 0) < n
    ):
        return "changes", f"`{lost[0]}` is called less often than at the base."
    return None
