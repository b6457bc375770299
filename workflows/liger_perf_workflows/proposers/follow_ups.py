"""Finishes a variant that someone wrote: tunes its launches, and takes back a pass that it made slower."""

from collections.abc import Iterator
from dataclasses import dataclass

from liger_perf_workflows.cases.case import Casebook
from liger_perf_workflows.judging.speed.guardrails import breaks_the_pass_limit
from liger_perf_workflows.judging.speed.ratios import geometric_mean, speedup
from liger_perf_workflows.judging.verification import Rightness
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab, StyleFailed
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.paths import locate
from liger_perf_workflows.options.kernel_requests import Goal
from liger_perf_workflows.proposers.launch_settings.proposer import LaunchSweep, sweep
from liger_perf_workflows.request import Pass
from liger_perf_workflows.revision import Change
from liger_perf_workflows.search.base import base_on
from liger_perf_workflows.search.evaluate import first_check
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Variant
from liger_perf_workflows.source.one_pass import with_original
from liger_perf_workflows.workflow import Observer

_ONE_PASS = "the search"


def is_held_back(ranking: Ranking, variant: Variant) -> bool:
    """Whether it gains, but loses time in one pass or at some shape."""
    if not variant.may_be_right:
        return False
    if _slower(ranking, variant):
        return True
    return bool(variant.rejection) and not variant.needs_memory and ranking.clears_the_bar(variant.measurements)


@dataclass(frozen=True)
class FollowUps:
    """Each step looks for its own result in the notebook first, so a resumed search goes on where it was stopped."""

    lab: Lab
    notebook: Notebook
    casebook: Casebook
    observer: Observer

    def of(self, written: Variant) -> Iterator[Variant]:
        """Each is judged and in the notebook before the next is asked for."""
        record = self.notebook.search_record
        # A reviewer has asked for none of these changes, and may just have asked to be rid of them.
        if written.name in record.followed_up or record.revised or not written.may_be_right:
            return
        yield from self._swept(written)
        tuned = self._made_from(written, LaunchSweep.name)
        best = tuned if tuned and tuned.may_be_right else written
        if (which := _slower(self.notebook.ranking, best)) and not self._made_from(written, _ONE_PASS):
            yield from self._with_original(which, written, _loss_in_words(best, which))
        if half := self._made_from(written, _ONE_PASS):
            yield from self._swept(half)
        done = [each.name for each in (written, half) if each]
        self.notebook.update(followed_up=[*self.notebook.search_record.followed_up, *done])

    def _made_from(self, parent: Variant, proposer: str) -> Variant | None:
        own = (each for each in self.notebook.ranking.offered if each.proposer == proposer)
        return next((each for each in own if parent.name in (each.builds_on, each.part_of)), None)

    def _swept(self, variant: Variant) -> Iterator[Variant]:
        notebook = self.notebook
        is_done = self._made_from(variant, LaunchSweep.name)
        if is_done or not (variant.may_be_right and notebook.ranking.has_every_shape(variant)):
            return
        self.observer.step(f"Sweeping {variant.name}", notebook.budget_spent(), notebook.request.max_variants)
        try:
            swept = sweep(self.lab, notebook, base := base_on(self.lab, notebook, variant))
        except ExperimentFailed as failure:
            notebook.note(f"{variant.name} could not be swept. {failure}")
            return
        if swept and (clauses := swept.table.simplest()):
            yield LaunchSweep().variant(notebook, base, swept, clauses).model_copy(update={"is_follow_up": True})

    def _with_original(self, which: Pass, written: Variant, loss: str) -> Iterator[Variant]:
        lab, notebook, whole = self.lab, self.notebook, written.ungated or written.patch
        patch = with_original(which, whole, Package.of(lab), locate(notebook.request.kernel, lab).own)
        if patch is None:
            return
        try:
            patch = lab.restyle(patch)
        except StyleFailed:
            return
        half = Variant(
            name=notebook.next_name,
            proposer=_ONE_PASS,
            technique=f"the {which.other} part of {written.name}",
            hypothesis=f"This is the {which.other} part of a larger change, whose {which} {loss}.",
            parts=[Change(key=patch.digest, words=f"the change to {which.other}")],
            patch=patch,
            part_of=written.name,
            written_by_model=written.written_by_model,
            is_follow_up=True,
            witnesses=written.witnesses,
        )
        # A row that says "wrong" would read as a verdict on what was written.
        if first_check(lab, half, notebook.ranking, self.casebook).verdict is Rightness.WRONG:
            notebook.note(f"{written.name}'s {which.other} doesn't work with the original {which}.")
        else:
            yield half


def _loss_in_words(variant: Variant, which: Pass) -> str:
    worst = min(variant.measurements, key=lambda each: speedup(each, which).log)
    how = f"was {speedup(worst, which).worse_by:.1%} slower" if worst.variant.timed else "counted worse in a dry run"
    return f"{how} at {worst.case.label}"


def _slower(ranking: Ranking, variant: Variant) -> Pass | None:
    """The pass that loses time, if the other one gains what the job is after."""
    request, regime = ranking.request, ranking.in_regime(variant.measurements)
    if request.goal is Goal.MEMORY or not regime:
        return None
    passes = Pass.FORWARD, Pass.BACKWARD
    verdicts = {which: geometric_mean(speedup(each, which) for each in regime).verdict for which in passes}
    losing = [
        each for each in passes if verdicts[each] == "slower" or breaks_the_pass_limit(variant.measurements, each)
    ]
    if len(losing) != 1 or losing[0] is request.scope.timed_pass:
        return None
    return losing[0] if verdicts[losing[0].other] == "faster" else None
