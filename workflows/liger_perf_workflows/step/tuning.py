"""The second stage of `tune`: a search for each op with much to gain, and the step again with their winners."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from liger_perf_workflows.judging.preflight import check_family
from liger_perf_workflows.judging.speed.guardrails import OTHER_METRIC_LIMIT
from liger_perf_workflows.judging.speed.ratios import Ratio, geometric_mean, speedup
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.model_experiments import RunSteps
from liger_perf_workflows.lab.protocol import CannotTime
from liger_perf_workflows.optimize.conclusions import changes_at_issue
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.optimize.search import search
from liger_perf_workflows.options.kernel_requests import Goal, SearchRequest
from liger_perf_workflows.options.model_requests import TuneRequest
from liger_perf_workflows.patch import Patch, joined_patches
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.request import Pass
from liger_perf_workflows.revision import Change, Revision
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import SearchRecord, Variant
from liger_perf_workflows.step.report import worth_a_search
from liger_perf_workflows.training.agreement import Agreement, check_step
from liger_perf_workflows.training.alternation import Pair, Runs, alternate
from liger_perf_workflows.training.shares import Share
from liger_perf_workflows.training.steps import MeasuredStep
from liger_perf_workflows.workflow import Observer, StageContext
from liger_perf_workflows.workspace import Workspace

# In per cent of the step's peak.
_STEP_MEMORY = 2
# In per cent of an op's own peak. Its pull request is for every model, and not all have this one's room.
_MOST_OP_MEMORY = 100
_MOST_OPS = 4
_FEWEST_VARIANTS = 2


class Searched(Record):
    kernel: str
    # Its search's options.
    max_variants: int
    extra_memory: float
    # Why the search gave nothing, or why its winner isn't among those applied.
    left_out_because: str = ""
    has_failed: bool = False
    # A leaner variant that is applied in the winner's place.
    fallback: str = ""


class Tuning(Record):
    version: Literal[1] = 1
    machine: Machine
    searched: list[Searched]
    # A hash of the searches and their winners, before any was left out for its memory.
    basis: str = ""
    # Of the winners together. There are none where no search has a winner.
    agreement: Agreement | None = None
    plain: Runs = Runs()
    liger: Runs = Runs()
    tuned: Runs = Runs()

    @property
    def pair(self) -> Pair:
        return Pair(before=self.liger, after=self.tuned)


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
        return cls(own, Workspace(workspace.root / own.kernel), searched.fallback)

    @property
    def ranking(self) -> Ranking | None:
        has_searched = self.workspace.has("comparison")
        return Ranking(self.request, self.workspace.load("comparison", SearchRecord)) if has_searched else None

    @property
    def winner(self) -> Variant | None:
        return (ranking.named(self.fallback) or ranking.winner) if (ranking := self.ranking) else None

    @property
    def speedup_alone(self) -> Ratio:
        """The winner's, in GPU time at the step's calls."""
        ranking, winner = self.ranking, self.winner
        assert ranking and winner
        return geometric_mean(speedup(each, Pass.FULL) for each in ranking.in_regime(winner.measurements))

    @property
    def leaner(self) -> Variant | None:
        """The last variant that led the search with less memory than the winner takes."""
        ranking, winner = self.ranking, self.winner
        assert ranking and winner

        def peak(variant: Variant) -> int:
            return max(each.variant.peak_bytes for each in ranking.in_regime(variant.measurements))

        passed = (each for each in reversed(ranking.offered) if each.has_led and ranking.may_win(each))
        return next((each for each in passed if peak(each) < peak(winner)), None)

    @property
    def changes(self) -> list[Change]:
        if self.fallback and (ranking := self.ranking):
            return ranking.changes_of(self.winner)
        return changes_at_issue(self.request, self.workspace)

    def context_in(self, whole: StageContext[TuneRequest], tokens_spent: int = 0) -> StageContext[SearchRequest]:
        llm = whole.llm
        if llm and tokens_spent > llm.allowance.tokens_spent:
            llm = replace(llm, allowance=llm.allowance.model_copy(update={"tokens_spent": tokens_spent}))
        return StageContext(
            self.request, self.workspace, whole.lab, _Named(whole.observer, self.request.kernel), llm=llm
        )


def _revisions_of(kernel: str, revisions: list[Revision]) -> Iterator[Revision]:
    prefix = f"{kernel}: "
    for revision in (each for each in revisions if each.part in ("", kernel)):
        own = [each for each in revision.left_out if each.key.startswith(prefix)]
        if own or not revision.left_out:
            left_out = [Change(key=each.key.removeprefix(prefix), words=each.words) for each in own]
            yield revision.model_copy(update={"left_out": left_out})


def changes_of_each(request: TuneRequest, workspace: Workspace, part: str) -> list[Change]:
    if not workspace.has("tuning"):
        return []
    step, searched = workspace.load("step", MeasuredStep), workspace.load("tuning", Tuning).searched
    jobs = [
        OpJob.of(request, workspace, step, e) for e in searched if part in ("", e.kernel) and not e.left_out_because
    ]
    return [
        Change(key=f"{job.request.kernel}: {each.key}", words=f"`{job.request.kernel}`: {each.words}")
        for job in jobs
        for each in job.changes
    ]


@dataclass(frozen=True)
class _Named:
    observer: Observer
    kernel: str

    def step(self, doing: str, done: int, total: int) -> None:
        self.observer.step(f"{self.kernel}: {doing}", done, total)

    def saved(self) -> None:
        self.observer.saved()


def ops_to_search(request: TuneRequest, step: MeasuredStep) -> list[Share]:
    return worth_a_search(step)[: min(_MOST_OPS, max(request.max_variants // _FEWEST_VARIANTS, 1))]


def step_memory_limit(request: TuneRequest) -> float:
    return (_STEP_MEMORY if request.extra_memory is None else request.extra_memory) / 100


def winners(request: TuneRequest, workspace: Workspace, searched: list[Searched]) -> dict[str, Variant]:
    """Those that are applied, by kernel."""
    step = workspace.load("step", MeasuredStep)
    found = {e.kernel: OpJob.of(request, workspace, step, e).winner for e in searched if not e.left_out_because}
    return {kernel: its for kernel, its in found.items() if its}


def together(applied: dict[str, Variant]) -> Patch:
    return joined_patches(each.patch for each in applied.values())


def tune(context: StageContext[TuneRequest]) -> None:
    request, workspace, lab = context.request, context.workspace, context.lab
    step = workspace.load("step", MeasuredStep)
    check_family(machine := lab.machine(), request.gpu)
    searched = _without_clashes(context, _search_each(context, step))
    offered = together(winners(request, workspace, searched))
    basis = hashlib.sha256(repr([searched, offered.digest, step_memory_limit(request)]).encode()).hexdigest()
    if workspace.has("tuning") and workspace.load("tuning", Tuning).basis == basis:
        return
    while True:
        tuning = _measured(context, step, Tuning(machine=machine, searched=searched, basis=basis))
        if not tuning.liger.rounds or (tuning.tuned.rounds and tuning.pair.memory_growth <= step_memory_limit(request)):
            break
        searched = _with_less_memory(context, step, tuning)
    workspace.save("tuning", tuning)


def _search_each(context: StageContext[TuneRequest], step: MeasuredStep) -> list[Searched]:
    """What one search leaves of its variants and its tokens goes to those after it."""
    request, ops, searched = context.request, ops_to_search(context.request, step), list[Searched]()
    left, tokens_spent = request.max_variants, 0
    # A revision counts one op's variants anew, which must not reopen the others' searches.
    is_revised = request.revisions and context.workspace.has("tuning")
    before = context.workspace.load("tuning", Tuning).searched if is_revised else []
    earlier = {each.kernel: each.max_variants for each in before}
    for position, op in enumerate(ops):
        # The square root, since a small op needs as many tries for its gain as a large one.
        weights = [math.sqrt(each.to_gain_us(step.liger)) or 1 for each in ops[position:]]
        spare = left - _FEWEST_VARIANTS * len(weights)
        variants = max(min(_FEWEST_VARIANTS + math.ceil(spare * weights[0] / sum(weights)), left), 1)
        plan = Searched(
            kernel=op.kernel, max_variants=earlier.get(op.kernel, variants), extra_memory=_op_memory(request, step, op)
        )
        job = OpJob.of(request, context.workspace, step, plan)
        try:
            if not job.workspace.has("profile"):
                profile(job.context_in(context))
                context.observer.saved()
            search(job.context_in(context, tokens_spent))
        except CannotTime:
            raise
        except Refusal as failure:
            plan = plan.model_copy(update={"left_out_because": str(failure), "has_failed": True})
        if ranking := job.ranking:
            left -= sum(not each.is_follow_up for each in ranking.offered)
            tokens_spent = max(tokens_spent, ranking.search_record.llm_use.tokens_spent)
        searched.append(plan)
    return searched


def _op_memory(request: TuneRequest, step: MeasuredStep, op: Share) -> float:
    """In per cent of the op's own peak: what the step can spare, even if every call kept its part."""
    spare = step_memory_limit(request) * step.liger.peak_bytes / max(op.op.backwards, 1)
    share = max(spare / op.peak_bytes if op.peak_bytes else 0, OTHER_METRIC_LIMIT)
    return min(math.floor(100 * share), _MOST_OP_MEMORY)


def _without_clashes(context: StageContext[TuneRequest], searched: list[Searched]) -> list[Searched]:
    applied = winners(context.request, context.workspace, searched)
    for kernel, variant in list(applied.items()):
        if not together(applied).holds(variant.patch):
            del applied[kernel]
            why = "It changes a file that an op with more to gain changes too."
            searched = _with(searched, kernel, left_out_because=why)
    return searched


def _with(searched: list[Searched], kernel: str, **changes: str) -> list[Searched]:
    return [each.model_copy(update=changes) if each.kernel == kernel else each for each in searched]


def _measured(context: StageContext[TuneRequest], step: MeasuredStep, tuning: Tuning) -> Tuning:
    if not (applied := winners(context.request, context.workspace, tuning.searched)):
        return tuning
    lab, patch, dtype = context.lab, together(applied), step.training.dtype
    if any(each.written_by_model for each in applied.values()) and not lab.runs_untrusted_code:
        raise Refusal(f"A model wrote one of the winners, so it won't run here. {lab.isolation_warning}")
    context.observer.step("Comparing the loss and the gradients, with all changes applied", 0, 2)
    if (agreement := check_step(lab, step.training, patch)).fault:
        return tuning.model_copy(update={"agreement": agreement})
    original = RunSteps(training=step.training, liger=True, profiled=True)
    versions = [original.model_copy(update={"liger": False}), original, original.model_copy(update={"patch": patch})]
    *plain, liger, tuned = alternate(
        lab,
        versions[not step.plain.timed :],
        lambda done: context.observer.step(f"Measuring the step again, round {done + 1}", 1, 2),
        # A few rounds say little of the noise, and the searches took far longer than more of them do.
        lambda pair: pair.speedup().verdict == "can't tell" or pair.allowed_drift(dtype) < pair.drift < math.inf,
    )
    if not liger.rounds:
        raise Refusal("The step itself no longer fits this runner's GPU.")
    found = {"agreement": agreement, "plain": next(iter(plain), Runs()), "liger": liger, "tuned": tuned}
    return tuning.model_copy(update=found)


def _with_less_memory(context: StageContext[TuneRequest], step: MeasuredStep, tuning: Tuning) -> list[Searched]:
    """The winner that adds most to the step's peak for the time that it saves gives way to a leaner one, or to none."""
    applied = winners(context.request, context.workspace, tuning.searched)
    jobs = {each.kernel: OpJob.of(context.request, context.workspace, step, each) for each in tuning.searched}

    def price(kernel: str) -> float:
        """By a step of its own, since no op alone shows whether each of its calls keeps what it adds."""
        run = context.lab.run(RunSteps(training=step.training, liger=True, patch=applied[kernel].patch))
        op_us = next(each.op.gpu_us for each in step.shares if each.kernel == kernel)
        saved_us = max(op_us * (1 - 1 / jobs[kernel].speedup_alone.value), 1)
        return math.inf if run.out_of_memory else (run.peak_bytes - tuning.liger.peak_bytes) / saved_us

    kernel = max(applied, key=price) if len(applied) > 1 else next(iter(applied))
    if leaner := jobs[kernel].leaner:
        return _with(tuning.searched, kernel, fallback=leaner.name)
    why = "With its winner, the step's peak memory is over the limit"
    if tuning.tuned.rounds:
        growth = tuning.pair.memory_growth
        why += f": it grows by {growth:.2%}, which memory=+{math.ceil(100 * growth)}% would allow"
    return _with(tuning.searched, kernel, left_out_because=f"{why}.")
