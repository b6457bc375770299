"""A step with and without Liger: whether they agree, their times and memory, and where Liger's time is."""

import math
from collections.abc import Callable
from typing import Any, Literal

from liger_perf_backend.registry import Registry, sealed
from liger_perf_workflows.cases.model import TEXT_ONLY, Training
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.model_experiments import Longest, RunSteps
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.training.agreement import Agreement, check_step
from liger_perf_workflows.training.alternation import SAME_LOSS, Pair, Runs, alternate
from liger_perf_workflows.training.setup import does_not_fit
from liger_perf_workflows.training.shares import Share, shares_of


class MeasuredStep(Record):
    version: Literal[1] = 1
    commit: str
    machine: Machine
    training: Training
    # What would ask for it again, after the command's name.
    words: str
    agreement: Agreement
    # Neither has a round if they disagree.
    plain: Runs = Runs()
    liger: Runs = Runs()
    # The plain model under the backend `liger_perf`.
    backend: Runs = Runs()
    shares: list[Share] = []
    longest_plain: Longest | None = None
    longest_liger: Longest | None = None
    # What a tiny copy gets wrong in float32, where rounding hides less, and on the batches that a trainer makes.
    tiny_faults: list[str] = []
    notes: list[str] = []

    @property
    def pair(self) -> Pair:
        return Pair(before=self.plain, after=self.liger)

    def figure(self) -> dict[str, Any]:
        """For a branch's history. Empty if nothing was timed."""
        if not self.liger.timed:
            return {}
        ops = [
            {"kernel": each.kernel, "gpu_us": each.op.gpu_us, "limit_us": each.limit_us}
            | {"to_gain_us": each.to_gain_us(self.liger)}
            for each in self.shares
        ]
        plain = {"plain_us": self.plain.step_us, "plain_peak_bytes": self.plain.peak_bytes} if self.plain.timed else {}
        return plain | {
            "model": self.training.model.name,
            "sizes": self.training.label,
            "words": self.words,
            "tokens": self.training.tokens,
            "step_us": self.liger.step_us,
            "gpu_us": self.liger.profile.gpu_us,
            "peak_bytes": self.liger.peak_bytes,
            "ops": ops,
        }


def measure_step(lab: Lab, training: Training, words: str, report: Callable[[str], None]) -> MeasuredStep:
    report("Comparing the loss and the gradients")
    model = training.model
    notes = [*model.notes, *[TEXT_ONLY] * (not model.is_causal), *filter(None, [lab.isolation_warning])]
    checked = {"commit": lab.commit, "machine": lab.machine(), "training": training, "words": words, "notes": notes}
    step = MeasuredStep.model_validate(checked | {"agreement": check_step(lab, training)})
    if step.agreement.fault:
        return step
    versions = [RunSteps(training=training, liger=is_on, profiled=True) for is_on in (False, True)]
    if training.compiled and (registry := Registry().read()).measurements:
        versions.insert(0, versions[0].model_copy(update={"registry": list(map(sealed, registry.records))}))
    *others, plain, liger = alternate(lab, versions, lambda done: report(f"Running both in turn, round {done + 1}"))
    if not liger.rounds:
        raise does_not_fit(training)
    _check_the_losses(plain, liger)
    if liger.profile.lacks_ops:
        notes.append("No op is listed, since the step runs out of memory without torch.compile.")
        step = step.model_copy(update={"notes": notes})
    elif not any(op.triton_launches for op in liger.profile.ops):
        raise Refusal(f"Liger's patch for `{training.model.model_type}` does nothing here: none of its kernels ran.")
    for backend in (each for each in others if each.rounds):
        losses = zip(backend.rounds[0].losses, (plain.rounds or liger.rounds)[0].losses, strict=True)
        is_right = all(math.isclose(*each, rel_tol=SAME_LOSS) for each in losses)
        fault = "The backend `liger_perf` is left out: its losses differ from the plain model's."
        step = step.model_copy(update={"backend": backend} if is_right else {"notes": [*notes, fault]})
    return step.model_copy(update={"plain": plain, "liger": liger})


def with_shares(lab: Lab, step: MeasuredStep) -> MeasuredStep:
    return step.model_copy(update={"shares": shares_of(lab, step.liger)})


def _check_the_losses(plain: Runs, liger: Runs) -> None:
    """The comparison of gradients ran no optimizer and no torch.compile."""
    if not plain.is_finite:
        raise Refusal("The losses turn NaN or infinite even without Liger, so no time counts. Try `dtype=bfloat16`.")
    firsts = [(ours.losses[0], its.losses[0]) for ours, its in zip(liger.rounds, plain.rounds, strict=False)]
    if not (liger.is_finite and all(math.isclose(*each, rel_tol=SAME_LOSS) for each in firsts)):
        losses = ", ".join(f"{each:.4g}" for each in liger.rounds[0].losses)
        raise Refusal(f"In the timed steps, Liger's losses aren't the plain model's, so no time counts: {losses}.")
