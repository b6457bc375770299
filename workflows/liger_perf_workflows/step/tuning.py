"""The second stage of `tune`: a search for each op with much to gain, and the step again with their winners."""

import hashlib
import math

from liger_perf_workflows.judging.preflight import check_family
from liger_perf_workflows.judging.speed.guardrails import OTHER_METRIC_LIMIT
from liger_perf_workflows.lab.protocol import CannotTime
from liger_perf_workflows.optimize.conclusions import changes_at_issue
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.optimize.search import search
from liger_perf_workflows.options.model_requests import TuneRequest
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.revision import Change
from liger_perf_workflows.search.records import Offer, Report
from liger_perf_workflows.step.op_jobs import OpJob, Searched, winners, workspace_of
from liger_perf_workflows.step.report import worth_a_search
from liger_perf_workflows.step.tuned_step import TunedStep, Tuning, step_memory_limit
from liger_perf_workflows.training.shares import Share
from liger_perf_workflows.training.steps import MeasuredStep
from liger_perf_workflows.workflow import StageContext
from liger_perf_workflows.workspace import Workspace

# In per cent of an op's own peak. Its pull request is for every model, and not all have this one's room.
_MOST_OP_MEMORY = 100
_MOST_OPS = 4
_FEWEST_VARIANTS = 2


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
        if job.winner
        for each in changes_at_issue(job.request, job.workspace)
    ]


def ops_to_search(request: TuneRequest, workspace: Workspace, step: MeasuredStep) -> list[Share]:
    """A job that is resumed with fewer variants keeps the ops that it has begun."""
    most = min(_MOST_OPS, max(request.max_variants // _FEWEST_VARIANTS, 1))
    ops = enumerate(worth_a_search(step))
    return [op for place, op in ops if place < most or workspace_of(op.kernel, workspace).has("plan")]


def variants_to_search(ops: list[Share]) -> int:
    return _FEWEST_VARIANTS * min(len(ops), _MOST_OPS)


def tune(context: StageContext[TuneRequest]) -> None:
    request, workspace, lab = context.request, context.workspace, context.lab
    step = workspace.load("step", MeasuredStep)
    check_family(machine := lab.machine(), request.gpu)
    searched = _search_each(context, step)
    digests = [each.patch.digest for each in winners(request, workspace, step, searched).values()]
    basis = hashlib.sha256(repr([searched, digests, step_memory_limit(request)]).encode()).hexdigest()
    if (earlier := workspace.find("tuning", Tuning)) and earlier.basis == basis:
        # Each can be the machine's doing.
        is_noisy = earlier.pair.timed and earlier.pair.speedup().verdict == "can't tell"
        is_in_doubt = is_noisy or earlier.fault(step.training.dtype) or earlier.has_lost_a_broken_winner
        if not (is_in_doubt or any(e.rejection for e in winners(request, workspace, step, earlier.searched).values())):
            return
    tuning = TunedStep(context, step).settled(Tuning(machine=machine, searched=searched, basis=basis))
    for kernel, variant in winners(request, workspace, step, tuning.searched).items():
        workspace_of(kernel, workspace).save("offer", Offer(variant=variant.name))
    workspace.save("tuning", tuning)


def _search_each(context: StageContext[TuneRequest], step: MeasuredStep) -> list[Searched]:
    """What one search leaves of its variants and its tokens goes to those after it."""
    request, searched = context.request, list[Searched]()
    ops, left, tokens_spent = ops_to_search(request, context.workspace, step), request.max_variants, 0
    for position, op in enumerate(ops):
        # The square root, since a small op needs as many tries for its gain as a large one.
        weights = [math.sqrt(each.to_gain_us(step.liger)) or 1 for each in ops[position:]]
        spare = left - _FEWEST_VARIANTS * len(weights)
        variants = max(min(_FEWEST_VARIANTS + math.ceil(spare * weights[0] / sum(weights)), left), 1)
        plan = _planned(context, step, op, variants)
        job = OpJob.of(request, context.workspace, step, plan)
        try:
            if request.may_publish(op.kernel):
                _search(context, job, tokens_spent)
            else:
                plan = _as_in_its_pull_request(job, plan)
        except CannotTime:
            raise
        except Refusal as failure:
            plan = plan.model_copy(update={"left_out_because": str(failure), "has_failed": True})
        if ranking := job.ranking:
            left -= sum(not each.is_follow_up for each in ranking.offered)
            tokens_spent = max(tokens_spent, ranking.search_record.llm_use.tokens_spent)
        searched.append(plan)
    return searched


def _search(context: StageContext[TuneRequest], job: OpJob, tokens_spent: int) -> None:
    if not job.workspace.has("profile"):
        profile(job.context_in(context), with_counters=context.llm is not None)
        context.observer.saved()
    search(job.context_in(context, tokens_spent))


def _as_in_its_pull_request(job: OpJob, plan: Searched) -> Searched:
    if (report := job.workspace.find("report", Report)) is None or report.failure:
        return plan.model_copy(update={"left_out_because": "It has no pull request."})
    return plan if job.report else plan.model_copy(update={"fallback": report.variant})


def _planned(context: StageContext[TuneRequest], step: MeasuredStep, op: Share, variants: int) -> Searched:
    request, workspace = context.request, workspace_of(op.kernel, context.workspace)
    plan = Searched(kernel=op.kernel, max_variants=variants, extra_memory=_op_memory(request, step, op))
    if workspace.has("plan"):
        # Its verdicts rest on the memory that it began with. A revision counts one op's variants anew, which must
        # not reopen the others' searches.
        earlier = workspace.load("plan", Searched)
        plan = earlier if request.revisions else earlier.model_copy(update={"max_variants": variants})
    workspace.save("plan", plan)
    return plan


def _op_memory(request: TuneRequest, step: MeasuredStep, op: Share) -> float:
    """In per cent of the op's own peak: what the step can spare, even if every call kept its part."""
    spare = step_memory_limit(request) * step.liger.peak_bytes / max(op.op.backwards, 1)
    share = max(spare / op.peak_bytes if op.peak_bytes else 0, OTHER_METRIC_LIMIT)
    return min(math.floor(100 * share), _MOST_OP_MEMORY)
