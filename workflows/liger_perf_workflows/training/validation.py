"""A patch on a tiny model, against the plain model, in each way that it may be applied and used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from liger_perf_workflows.cases.model import RARER_USES, Training, Trial, Use
from liger_perf_workflows.coverage.places import Place
from liger_perf_workflows.lab.model_experiments import InspectModel, Observation, ObserveModel
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.training.agreement import TINY_FLOOR, agreement_of

BRIEF_TRIALS = (Trial(), Trial(by_class=True))


class TrialResult(Record):
    trial: Trial
    # Empty if it agrees with the plain model.
    fault: str = ""
    # Why the plain model can't be used so, or why the patch refuses these flags.
    skipped_because: str = ""
    # By kernel.
    calls: dict[str, int] = {}
    forward: str = ""
    in_and_out: list[str] = []
    new_names: list[str] = []
    foreign_names: list[str] = []


def every_trial(flags: Mapping[str, bool]) -> list[Trial]:
    """Each flag is tried off, and alone, which shows what it does."""
    without = [Trial(flags={name: False}, by_class=bool(n % 2)) for n, name in enumerate(flags) if flags[name]]
    alone = [Trial(flags=alone_flags(flags, name), by_class=way) for name in flags for way in (False, True)]
    return [*BRIEF_TRIALS, *(Trial(use=use) for use in Use if use not in (Use.TRAINING, *RARER_USES)), *without, *alone]


def with_other_settings(lab: Lab, training: Training) -> list[Trial]:
    """Each alone too, since a patch that gets one of them wrong would hide what it does with the rest."""
    model = lab.run(InspectModel(training=training, only_settings=True)).model
    every = model.other_settings.get(Use.OTHER_SETTINGS, {})
    several = [*({name: value} for name, value in every.items()), *[every] * (len(every) > 1)]
    return [Trial(use=Use.OTHER_SETTINGS, settings=each) for each in several]


def alone_flags(flags: Mapping[str, bool], name: str) -> dict[str, bool]:
    return {each: each == name for each, default in flags.items() if default != (each == name)}


def _plain_key(trial: Trial) -> str:
    return trial.unpatched.model_dump_json()


@dataclass
class Validator:
    lab: Lab
    training: Training
    # By a trial's JSON, the plain model's: in fp32, and in the training's dtype.
    _plain: dict[str, tuple[Observation, Observation]] = field(default_factory=dict)
    # The places that have run.
    reached: set[int] = field(default_factory=set)

    def results(
        self, trials: Sequence[Trial], patch: Patch | None = None, places: dict[int, Place] | None = None
    ) -> list[TrialResult]:
        unpatched = {_plain_key(each): each.unpatched for each in (Trial(), *trials)}
        self._observe_plain({key: its for key, its in unpatched.items() if key not in self._plain})
        if failure := self._plain[_plain_key(Trial())][1].failure:
            raise Refusal(f"A tiny `{self.training.model.model_type}` fails without Liger too. {failure}")
        asked = self._asked(liger=True, trials=list(trials), patch=patch, places=places or {})
        self.reached.update((found := self.lab.run(asked)).reached)
        return [self._result(trial, its) for trial, its in zip(trials, found.trials, strict=True)]

    def _asked(self, **fields: Any) -> ObserveModel:
        return ObserveModel(training=self.training, has_fixed_routes=self.training.dtype != "float32", **fields)

    def _observe_plain(self, trials: dict[str, Trial]) -> None:
        if not trials:
            return
        asked = self._asked(liger=False, trials=list(trials.values()))
        plain = self.lab.run(asked).trials
        is_wide = self.training.dtype == "float32"
        references = plain if is_wide else self.lab.run(asked.model_copy(update={"widened": True})).trials
        self._plain |= dict(zip(trials, zip(references, plain, strict=True), strict=True))

    def _result(self, trial: Trial, patched: Observation) -> TrialResult:
        reference, plain = self._plain[_plain_key(trial)]
        if failure := reference.failure or plain.failure:
            return TrialResult(trial=trial, skipped_because=f"The plain model fails too: {failure}")
        if patched.is_declined and any(trial.flags.values()):
            return TrialResult(trial=trial, skipped_because=patched.failure)
        seen = patched.model_dump(include={"calls", "forward", "in_and_out", "new_names", "foreign_names"})
        return TrialResult(
            trial=trial, fault=agreement_of(self.training, reference, plain, patched, TINY_FLOOR).fault, **seen
        )
