"""Tries a model's patch in every way, and says what is wrong with it or does nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from liger_perf_workflows.autopatch.records import Findings
from liger_perf_workflows.cases.model import USES_OF_THE_HEAD, Model, Training, Trial, Use
from liger_perf_workflows.cases.model_parts import Part
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.paths import FUSED_LOSS, PLAIN_LOSS
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.training.setup import TINY_BATCH, TINY_SEQUENCE
from liger_perf_workflows.training.validation import BRIEF_TRIALS, TrialResult, Validator, alone_flags, every_trial

Flags = Mapping[str, bool]


def flags_for(parts: Sequence[Part]) -> dict[str, bool]:
    """With their defaults. The loss on whole logits serves where the fused one can't."""
    # In the order of Liger's own functions.
    ordered = sorted(
        parts, key=lambda each: (each.owner is not None, each.replacement.flag not in (PLAIN_LOSS, FUSED_LOSS))
    )
    flags = dict.fromkeys((each.replacement.flag for each in ordered), True)
    return flags | ({PLAIN_LOSS: False} if FUSED_LOSS in flags else {})


@dataclass
class Trials:
    lab: Lab
    model: Model

    def audit(self, flags: Flags, has_unused_parts: bool) -> Findings:
        results = self._results([*every_trial(flags), *self._rarer], None)
        idle = {name: where for its in results for name, where in _idle_flags(its, flags)}
        # Such a flag may serve a part that only images reach, unless it sets a name that isn't there.
        astray = [each.trial.flags for its in results for each in its if each.new_names]
        unsure = [name for name in idle if has_unused_parts and alone_flags(flags, name) not in astray]
        found = self._findings(
            results, [f"`{name}=True` does nothing{its}." for name, its in idle.items() if name not in unsure]
        )
        untried = [f"`{name}=True` runs nothing on text, and no other input is tried." for name in unsure]
        return found.model_copy(update={"untried": [*found.untried, *untried]})

    def validate(self, parts: Sequence[Part], patch: Patch) -> tuple[Findings, list[Trial]]:
        """Also the trials whose results are wrong."""
        flags = flags_for(parts)
        # What each flag does is known here, so only one that is off by default has to be tried alone.
        alone = [alone_flags(flags, name) for name, is_on in flags.items() if not is_on]
        trials = [each for each in every_trial(flags) if each.flags in ({}, *alone) or len(each.flags) == 1]
        results = self._results(list(_distinct([*trials, *self._rarer])), patch)
        unproven = [each for its in results for result in its for each in _unproven(result, parts, flags)]
        return self._findings(results, unproven), [each.trial for its in results for each in its if each.fault]

    def culprits(self, parts: Sequence[Part], patch: Patch, failed: Trial) -> dict[str, str]:
        """The flags that fail that trial alone, each with its fault."""
        flags = flags_for(parts)
        suspects = [name for name, is_on in (flags | failed.flags).items() if is_on]
        trials = [failed.model_copy(update={"flags": alone_flags(flags, name)}) for name in suspects]
        pairs = (pair for its in self._results(trials, patch) for pair in zip(suspects, its, strict=True))
        return {name: f"In the whole model, with {failed.use}: {its.fault}" for name, its in pairs if its.fault}

    @property
    def _rarer(self) -> list[Trial]:
        others = [Trial(use=Use(each), by_class=True, settings=its) for each, its in self.model.other_settings.items()]
        return [*(Trial(use=each) for each in USES_OF_THE_HEAD), *others]

    @cached_property
    def _validators(self) -> list[Validator]:
        # Triton's interpreter has no bfloat16.
        dtypes = ["float32", "bfloat16"][: 1 if self.lab.machine().simulated else 2]
        sizes = {"model": self.model, "batch_size": TINY_BATCH, "seq_len": TINY_SEQUENCE}
        return [Validator(self.lab, Training.model_validate(sizes | {"dtype": each})) for each in dtypes]

    def _results(self, trials: list[Trial], patch: Patch | None) -> list[list[TrialResult]]:
        return [each.results(trials, patch) for each in self._validators]

    def _findings(self, results: list[list[TrialResult]], more: list[str]) -> Findings:
        dtypes, every = [each.training.dtype for each in self._validators], [each for its in results for each in its]
        faults = [
            f"In {each.trial.label}, {dtype}: {each.fault}"
            for dtype, its in zip(dtypes, results, strict=True)
            for each in its
            if each.fault
        ]
        faults += [f"It sets `{name}`, which the model doesn't have." for each in every for name in each.new_names]
        faults += [f"It sets `{name}`, which other models use too." for each in every for name in each.foreign_names]
        untried = [f"{each.trial.label}. {each.skipped_because}" for each in every if each.skipped_because]
        return Findings(
            trials=sum(not each.skipped_because for each in every),
            dtypes=dtypes,
            faults=list(dict.fromkeys([*faults, *more])),
            untried=list(dict.fromkeys(untried)),
        )


def _distinct(trials: list[Trial]) -> Iterator[Trial]:
    return iter({each.label: each for each in trials}.values())


def _idle_flags(results: list[TrialResult], flags: Flags) -> Iterator[tuple[str, str]]:
    """Each with the way of patching in which it runs none of Liger's ops, if that is only one."""
    for name in flags:
        alone = [
            each for each in results if each.trial.flags == alone_flags(flags, name) and each.trial.use is Use.TRAINING
        ]
        idle = {each.trial.by_class for each in alone if not (each.calls or each.fault or each.skipped_because)}
        if idle:
            where = "" if len(idle) == 2 else f" when patched by {'class' if True in idle else 'instance'}"
            yield name, where


def _unproven(result: TrialResult, parts: Sequence[Part], defaults: Flags) -> Iterator[str]:
    """Each flag's kernels have to run if it is on, and only then."""
    trial = result.trial
    if result.fault or trial.use is not Use.TRAINING or (result.skipped_because and trial not in BRIEF_TRIALS):
        return
    flags = dict(defaults) | trial.flags
    on = {kernel for each in parts if flags[each.replacement.flag] for kernel in each.kernels}
    yield from (f"In {trial.label}, `{kernel}` never runs." for kernel in sorted(on - result.calls.keys()))
    yield from (f"In {trial.label}, `{kernel}` runs all the same." for kernel in sorted(result.calls.keys() - on))
