"""What a change to one kernel saves in a training step."""

import re

from liger_perf_workflows.cases.model import Training
from liger_perf_workflows.judging import wording
from liger_perf_workflows.lab.model_experiments import ObserveModel, RunSteps
from liger_perf_workflows.lab.protocol import CannotTime, Lab
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.patched_models import models_that_may_call
from liger_perf_workflows.liger.paths import REGISTRY_SETTINGS
from liger_perf_workflows.options.model_requests import StepRequest
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.text import markdown
from liger_perf_workflows.training.alternation import SAME_LOSS, Pair, alternate
from liger_perf_workflows.training.patched_runs import BrokenByPatch
from liger_perf_workflows.training.setup import tiny_training, training_for

# Sizes at which a model of 8 billion parameters fits a GPU of 80 GB.
_SIZES = {"batch_size": 2, "checkpointing": True}
# More rounds would seldom settle a gain under this.
_SMALL_GAIN = 1.02


class Saving(Record):
    training: Training | None = None
    pair: Pair | None = None
    # Where there is no pair.
    absent_because: str = ""
    # What the change breaks in the step.
    fault: str = ""
    has_wrong_losses: bool = False

    def sentence(self, kernel: str) -> str:
        """Markdown."""
        if not (self.training and self.pair and self.pair.timed):
            return markdown.text(self.absent_because or "What it saves in a training step was not measured.")
        pair, ratio = self.pair, self.pair.speedup()
        ops = [[op.gpu_us for op in its.profile.ops if op.kernel == kernel] for its in (pair.before, pair.after)]
        steps = f"from {wording.milliseconds(pair.before.step_us)} to {wording.milliseconds(pair.after.step_us)}"
        doubt = "" if ratio.verdict in ("faster", "slower") else ", which is no clear change"
        return (
            f"In a training step of {markdown.code(self.training.model.name)} ({markdown.text(self.training.label)}), "
            f"the op's GPU time{' without torch.compile' * self.training.compiled} goes from "
            f"{' to '.join(wording.milliseconds(sum(its)) for its in ops)}. The step goes "
            f"{steps}, or {wording.times_with_interval(ratio)}{doubt}. Its peak memory changes by "
            f"{pair.memory_growth:+z.1%}."
        )


def _named(training: Training) -> str:
    return f"`{training.model.name}` ({training.label})"


def _is_in_doubt(pair: Pair) -> bool:
    ratio = pair.speedup()
    return ratio.verdict == "can't tell" and not 1 <= ratio.value <= _SMALL_GAIN


def saving_in(lab: Lab, training: Training, patch: Patch) -> Saving:
    original = RunSteps(training=training, liger=True, profiled=True)
    try:
        before, after = alternate(lab, [original, original.model_copy(update={"patch": patch})], is_open=_is_in_doubt)
    except BrokenByPatch as failure:
        return Saving(fault=f"With it, a training step of {_named(training)} crashes or hangs. {failure}")
    if before.rounds and not after.rounds:
        return Saving(fault=f"With it, a training step of {_named(training)} runs out of memory.")
    if before.is_finite and not after.is_finite:
        return Saving(fault=f"With it, the losses of {_named(training)} turn NaN or infinite.", has_wrong_losses=True)
    if not before.rounds:
        return Saving(absent_because=f"No training step was measured: {_named(training)} doesn't fit this GPU.")
    pair = Pair(before=before, after=after)
    # Wider than the bound of `tune`, which can run more rounds to settle a doubt.
    if before.is_finite and pair.drift > max(
        pair.allowed_drift(training.dtype), SAME_LOSS * before.rounds[0].losses[0]
    ):
        fault = f"It changes the training of {_named(training)}. {pair.drift_in_words}"
        return Saving(fault=fault, has_wrong_losses=True)
    return Saving(training=training, pair=pair)


def saving_of(lab: Lab, kernel: str, patch: Patch, preferred: str | None) -> Saving:
    """In a model that calls the kernel: the preferred one of the registry, another of it, or a type's default."""
    if not (types := models_that_may_call(Package.of(lab), kernel)):
        return Saving(absent_because="No model that Liger patches calls this op, so no training step was measured.")
    if lab.machine().simulated:
        return Saving(absent_because="A dry run doesn't measure what it saves in a training step.")
    registry = [name for name in (preferred, *REGISTRY_SETTINGS) if name and re.split(r"[._]\d", name)[0] in types]
    failures = []
    for name in dict.fromkeys([*registry, *types]):
        try:
            seen = lab.run(ObserveModel(training=tiny_training(lab, name, dtype="bfloat16"), liger=True)).trials[0]
            if kernel in seen.calls:
                request = StepRequest.model_validate({"subject": kernel, "model": name, **_SIZES})
                return saving_in(lab, training_for(lab, request, may_cut=True), patch)
            failures += [f"`{name}`: {seen.failure}"] * bool(seen.failure)
        except CannotTime:
            raise
        except Refusal as failure:
            failures.append(str(failure))
    if failures:
        untried = f"{wording.counted(len(failures), 'model')} that may call this op could not be tried"
        return Saving(absent_because=f"No training step was measured: {untried}. {failures[0]}")
    return Saving(absent_because="No model that Liger patches was seen to call this op with its default flags.")
