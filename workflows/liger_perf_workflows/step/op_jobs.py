"""Each op's part of `tune`, and the winners that are applied."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from liger_perf_workflows.judging.speed.ratios import Ratio, geometric_mean, speedup
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.options.kernel_requests import Goal, SearchRequest
from liger_perf_workflows.options.model_requests import TuneRequest
from liger_perf_workflows.patch import Patch, joined_patches
from liger_perf_workflows.record import Record
from liger_perf_workflows.request import Pass
from liger_perf_workflows.revision import Change, Revision
from liger_perf_workflows.search.evaluate import verified
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Profile, Report, SearchRecord, Variant
from liger_perf_workflows.training.steps import MeasuredStep
from liger_perf_workflows.workflow import Observer, StageContext
from liger_perf_workflows.workspace import Workspace


class Searched(Record):
    kernel: str
    # Its search's options.
    max_variants: int
    extra_memory: float
    # Why the search gave nothing, or why its winner isn't among those applied.
    left_out_because: str = ""
    has_failed: bool = False
    breaks_the_step: bool = False
    # A leaner variant that is applied in the winner's place.
    fallback: str = ""


@dataclass(frozen=True)
class OpJob:
    """One op's part of the job: an `optimize` in a folder of the workspace."""

    request: SearchRequest
    workspace: Workspace
    fallback: str = ""

    @classmethod
    def of(cls, request: TuneRequest, workspace: Workspace, step: MeasuredStep, searched: Searched) -> "OpJob":
        calls = [call.case for each in step.shares if each.kernel == searched.kernel for call in each.op.calls]
        options = searched.model_dump(include={"kernel", "max_variants", "extra_memory"})
        options |= {"model": f"{request.subject} step", "calls": calls, "goal": Goal.SPEED, "only": request.only}
        options |= {"runs_the_script": False, "revisions": list(_revisions_of(searched.kernel, request.revisions))}
        own = SearchRequest.model_validate(options)
        return cls(own, workspace_of(own.kernel, workspace), searched.fallback)

    @cached_property
    def ranking(self) -> Ranking | None:
        """Read once, so ask only after the search."""
        record = self.workspace.find("comparison", SearchRecord)
        return Ranking(self.request, record) if record else None

    @property
    def winner(self) -> Variant | None:
        return (ranking.named(self.fallback) or ranking.winner) if (ranking := self.ranking) else None

    @property
    def report(self) -> Report | None:
        """That of the winner's final checks."""
        found = self.workspace.find("report", Report)
        return found if found and self.winner and found.patch == self.winner.patch else None

    @property
    def speedup_alone(self) -> Ratio:
        """The winner's, in GPU time at the step's calls."""
        ranking, winner = self.ranking, self.winner
        assert ranking and winner
        return geometric_mean(speedup(each, Pass.FULL) for each in ranking.in_regime(winner.measurements))

    def leaner(self, lab: Lab) -> Variant | None:
        """The right variant that gains most with less memory than the winner takes."""
        ranking, winner = self.ranking, self.winner
        assert ranking and winner

        def peak(variant: Variant) -> int:
            return max(each.variant.peak_bytes for each in ranking.in_regime(variant.measurements))

        def is_right(variant: Variant) -> bool:
            """A search verifies only some of its variants in full."""
            casebook = self.workspace.load("profile", Profile).casebook
            return variant.verification is not None or not verified(lab, variant, ranking, casebook).rejection

        # An earlier attempt's figures will do, since the step and the final checks time it again.
        timed = (each for each in ranking.offered if not each.rejection and ranking.has_every_shape(each))
        lean = (each for each in timed if ranking.clears_the_bar(each.measurements) and peak(each) < peak(winner))
        may_run = (each for each in lean if lab.runs_untrusted_code or not each.written_by_model)
        return next(filter(is_right, sorted(may_run, key=lambda each: -ranking.gain(each.measurements).log)), None)

    def context_in(self, whole: StageContext[TuneRequest], tokens_spent: int = 0) -> StageContext[SearchRequest]:
        llm = whole.llm
        if llm and tokens_spent > llm.allowance.tokens_spent:
            llm = replace(llm, allowance=llm.allowance.model_copy(update={"tokens_spent": tokens_spent}))
        return StageContext(
            self.request, self.workspace, whole.lab, _Named(whole.observer, self.request.kernel), llm=llm
        )


def workspace_of(kernel: str, whole: Workspace) -> Workspace:
    return Workspace(whole.root / kernel)


def _revisions_of(kernel: str, revisions: list[Revision]) -> Iterator[Revision]:
    prefix = f"{kernel}: "
    for revision in (each for each in revisions if each.part in ("", kernel)):
        own = [each for each in revision.left_out if each.key.startswith(prefix)]
        if own or not revision.left_out:
            left_out = [Change(key=each.key.removeprefix(prefix), words=each.words) for each in own]
            yield revision.model_copy(update={"left_out": left_out})


@dataclass(frozen=True)
class _Named:
    observer: Observer
    kernel: str

    def step(self, doing: str, done: int, total: int) -> None:
        self.observer.step(f"{self.kernel}: {doing}", done, total)

    def saved(self) -> None:
        self.observer.saved()


def winners(
    request: TuneRequest, workspace: Workspace, step: MeasuredStep, searched: list[Searched]
) -> dict[str, Variant]:
    """Those that are applied, by kernel."""
    found = {e.kernel: OpJob.of(request, workspace, step, e).winner for e in searched if not e.left_out_because}
    return {kernel: its for kernel, its in found.items() if its}


def together(applied: dict[str, Variant]) -> Patch:
    return joined_patches(each.patch for each in applied.values())


def amended(searched: list[Searched], kernel: str, **changes: str | bool) -> list[Searched]:
    return [each.model_copy(update=changes) if each.kernel == kernel else each for each in searched]
