"""The step with the winners applied. One that breaks it, slows it or takes too much memory gives way."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.model_experiments import RunSteps
from liger_perf_workflows.options.model_requests import TuneRequest
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.search.records import Variant
from liger_perf_workflows.step.op_jobs import OpJob, Searched, amended, together, winners
from liger_perf_workflows.step.report import speed_in_words
from liger_perf_workflows.training.agreement import Agreement, check_step
from liger_perf_workflows.training.alternation import Pair, Runs, alternate
from liger_perf_workflows.training.patched_runs import BrokenByPatch
from liger_perf_workflows.training.setup import NO_LONGER_FITS
from liger_perf_workflows.training.steps import MeasuredStep
from liger_perf_workflows.workflow import StageContext

# In per cent of the step's peak.
_STEP_MEMORY = 2


class Tuning(Record):
    version: Literal[1] = 1
    machine: Machine
    searched: list[Searched]
    # A hash of the searches and their winners, before any gave way.
    basis: str = ""
    # Of the winners together. There are none where no search has a winner.
    agreement: Agreement | None = None
    crash: str = ""
    plain: Runs = Runs()
    liger: Runs = Runs()
    tuned: Runs = Runs()

    @property
    def pair(self) -> Pair:
        return Pair(before=self.liger, after=self.tuned)

    @property
    def against_plain(self) -> Pair:
        return Pair(before=self.plain, after=self.tuned)

    @property
    def has_lost_a_broken_winner(self) -> bool:
        return any(each.breaks_the_step for each in self.searched)

    def fault(self, dtype: str) -> str:
        """Why the winners together are wrong."""
        if self.crash:
            return f"It crashes or hangs. {self.crash}"
        if self.agreement is None or self.agreement.fault:
            return self.agreement.fault if self.agreement else ""
        if not self.liger.is_finite:
            return "The original's own losses aren't finite, so nothing can be held to them."
        has_drifted = self.tuned.rounds and self.pair.drift > self.pair.allowed_drift(dtype)
        return self.pair.drift_in_words if has_drifted else ""


def step_memory_limit(request: TuneRequest) -> float:
    return (_STEP_MEMORY if request.extra_memory is None else request.extra_memory) / 100


@dataclass(frozen=True)
class TunedStep:
    context: StageContext[TuneRequest]
    step: MeasuredStep

    def settled(self, start: Tuning) -> Tuning:
        """Without a culprit it starts again, since the others may have given way to that one."""
        tuning = self._within_memory(start.model_copy(update={"searched": self._without_clashes(start.searched)}))
        is_slow = tuning.pair.timed and tuning.pair.speedup().verdict != "faster"
        if len(self._winners(start.searched)) < 2 or not (is_slow or tuning.fault(self.step.training.dtype)):
            return tuning
        searched = self._without_culprits(start, tuning)
        return tuning if searched == start.searched else self.settled(start.model_copy(update={"searched": searched}))

    def _winners(self, searched: list[Searched]) -> dict[str, Variant]:
        return winners(self.context.request, self.context.workspace, self.step, searched)

    def _without_clashes(self, searched: list[Searched]) -> list[Searched]:
        applied = self._winners(searched)
        for kernel, variant in list(applied.items()):
            if not together(applied).holds(variant.patch):
                del applied[kernel]
                why = "It changes a file that an op with more to gain changes too."
                searched = amended(searched, kernel, left_out_because=why)
        return searched

    def _within_memory(self, unmeasured: Tuning) -> Tuning:
        if not (applied := self._winners(unmeasured.searched)):
            return unmeasured
        tuning = self._measured(unmeasured, applied, with_plain=self.step.plain.timed)
        if tuning.fault(self.step.training.dtype):
            return tuning
        if tuning.tuned.rounds and tuning.pair.memory_growth <= step_memory_limit(self.context.request):
            return tuning
        return self._within_memory(unmeasured.model_copy(update={"searched": self._with_less_memory(tuning, applied)}))

    def _measured(self, tuning: Tuning, applied: dict[str, Variant], with_plain: bool) -> Tuning:
        lab, observer, training, patch = self.context.lab, self.context.observer, self.step.training, together(applied)
        if any(each.written_by_model for each in applied.values()) and not lab.runs_untrusted_code:
            raise Refusal(f"A model wrote one of the winners, so it won't run here. {lab.isolation_warning}")
        original = RunSteps(training=training, liger=True, profiled=True)
        versions = [original.model_copy(update=each) for each in ({"liger": False}, {}, {"patch": patch})]

        def is_open(pair: Pair) -> bool:
            """A few rounds say little of the noise, and the searches took far longer than more of them do."""
            return pair.speedup().verdict == "can't tell" or pair.allowed_drift(training.dtype) < pair.drift < math.inf

        observer.step(f"Comparing the loss and the gradients, with the changes to {', '.join(applied)}", 0, 2)
        try:
            if (agreement := check_step(lab, training, patch)).fault:
                return tuning.model_copy(update={"agreement": agreement})
            *plain, liger, tuned = alternate(
                lab,
                versions[not with_plain :],
                lambda done: observer.step(f"Measuring the step again, round {done + 1}", 1, 2),
                is_open,
            )
        except BrokenByPatch as failure:
            return tuning.model_copy(update={"crash": str(failure)})
        if not liger.rounds:
            raise Refusal(NO_LONGER_FITS)
        found = {"agreement": agreement, "plain": next(iter(plain), Runs()), "liger": liger, "tuned": tuned}
        return tuning.model_copy(update=found)

    def _without_culprits(self, start: Tuning, tuning: Tuning) -> list[Searched]:
        """Less those that break the step or slow it by themselves."""
        searched, applied = start.searched, self._winners(tuning.searched)
        for kernel, variant in applied.items():
            alone = self._measured(start, {kernel: variant}, with_plain=False) if len(applied) > 1 else tuning
            if fault := alone.fault(self.step.training.dtype):
                why = f"Its {variant.name} breaks the step. {fault}"
                searched = amended(searched, kernel, left_out_because=why, breaks_the_step=True)
            elif (ratio := alone.pair.speedup()).verdict == "slower":
                why = f"With its {variant.name}, the step is {speed_in_words(ratio)}."
                searched = amended(searched, kernel, left_out_because=why)
        return searched

    def _with_less_memory(self, tuning: Tuning, applied: dict[str, Variant]) -> list[Searched]:
        """One winner gives way to a leaner variant, or to none."""
        request, workspace = self.context.request, self.context.workspace
        jobs = {e.kernel: OpJob.of(request, workspace, self.step, e) for e in tuning.searched if e.kernel in applied}
        # The pull requests beside a revised one are open already.
        if (kernel := request.revised_kernel) not in jobs:
            kernel = self._dearest(jobs, tuning.liger.peak_bytes) if len(jobs) > 1 else next(iter(jobs))
        if leaner := jobs[kernel].leaner(self.context.lab):
            return amended(tuning.searched, kernel, fallback=leaner.name)
        beside = " beside the others" * (len(jobs) > 1)
        why = f"With its {applied[kernel].name}{beside}, the step's peak memory is over the limit"
        if tuning.tuned.rounds:
            growth = tuning.pair.memory_growth
            why += f": it grows by {growth:.2%}, which memory=+{math.ceil(100 * growth)}% would allow"
        return amended(tuning.searched, kernel, left_out_because=f"{why}.")

    def _dearest(self, jobs: dict[str, OpJob], peak_bytes: int) -> str:
        """In memory for the time that it saves, among those outside the set that fits and saves most."""
        added, saved_us = dict[str, float](), dict[str, float]()
        for kernel, job in jobs.items():
            assert job.winner
            # By a step of its own, since no op alone shows whether each of its calls keeps what it adds.
            run = self.context.lab.run(RunSteps(training=self.step.training, liger=True, patch=job.winner.patch))
            op_us = next(each.op.gpu_us for each in self.step.shares if each.kernel == kernel)
            added[kernel] = math.inf if run.out_of_memory else run.peak_bytes - peak_bytes
            saved_us[kernel] = max(op_us * (1 - 1 / job.speedup_alone.value), 1)
        room = step_memory_limit(self.context.request) * peak_bytes
        sets = (each for size in range(len(jobs)) for each in combinations(jobs, size))
        fitting = (each for each in sets if sum(added[kernel] for kernel in each) <= room)
        best = max(fitting, key=lambda each: sum(saved_us[kernel] for kernel in each))
        return max((each for each in jobs if each not in best), key=lambda each: added[each] / saved_us[each])
