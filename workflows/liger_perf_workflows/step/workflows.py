"""`step`, and `tune`, which starts with it."""

from dataclasses import replace
from pathlib import PurePosixPath

from liger_perf_workflows.cases.model import Training
from liger_perf_workflows.judging import wording
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import CudaFailed, ExperimentFailed, Lab
from liger_perf_workflows.liger.paths import PACKAGE_FILES, may_change
from liger_perf_workflows.optimize.conclusions import after_finalize
from liger_perf_workflows.optimize.finalize import finalize
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.options.model_requests import StepRequest, TuneRequest, parse_step, parse_tune
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.search.records import Report, Variant
from liger_perf_workflows.step.op_jobs import together
from liger_perf_workflows.step.report import step_message
from liger_perf_workflows.step.stage import after_step, step
from liger_perf_workflows.step.tuned_step import step_memory_limit
from liger_perf_workflows.step.tuning import changes_of_each, ops_to_search, tune
from liger_perf_workflows.step.tuning_report import Tuned
from liger_perf_workflows.text import markdown
from liger_perf_workflows.training.setup import training_for
from liger_perf_workflows.training.steps import MeasuredStep
from liger_perf_workflows.workflow import (
    AND_A_PULL_REQUEST,
    Approval,
    Choice,
    Next,
    Outcome,
    Revising,
    Stage,
    StageContext,
    Workflow,
)
from liger_perf_workflows.workspace import Workspace

_TOGETHER = "v1"


class Finalized(Record):
    # By kernel, whether its winner passed the final checks.
    passed: dict[str, bool]


def _preflight(lab: Lab, request: StepRequest) -> Machine:
    training_for(lab, request)
    return lab.machine()


def _after_first_step(request: TuneRequest, workspace: Workspace) -> Outcome:
    outcome, result = after_step(request, workspace), workspace.load("step", MeasuredStep)
    if outcome.next is Next.FAILED or not (ops := ops_to_search(request, workspace, result)):
        return outcome
    starts = f"optimize {', '.join(markdown.code(each.kernel) for each in ops)} at these shapes"
    return replace(outcome, next=Next.CHECKPOINT, message=step_message(result, advises=False), approval_starts=starts)


def _after_tuning(request: TuneRequest, workspace: Workspace) -> Outcome:
    tuned = Tuned(request, workspace)
    if not tuned.is_worth_opening:
        has_failed = tuned.fault or tuned.failed_search or tuned.tuning.has_lost_a_broken_winner
        return Outcome(Next.FAILED if has_failed else Next.DONE, tuned.message(), result=tuned.tuning)
    by_model = any(each.written_by_model for each in tuned.applied.values())
    return Outcome(
        Next.CHECKPOINT,
        tuned.message(),
        approval_starts=f"put each change through Liger's tests{AND_A_PULL_REQUEST}",
        choices=[Choice(_TOGETHER, together(tuned.applied), by_model)],
        result=tuned.tuning,
    )


def _finalize_each(context: StageContext[TuneRequest]) -> None:
    tuned = Tuned(context.request, context.workspace)
    if context.approval is None or context.approval.digest != together(tuned.applied).digest:
        raise Refusal("The approved diff is not that of this job's winners.")
    most_growth = step_memory_limit(context.request)
    for kernel, variant in tuned.applied.items():
        job = tuned.jobs[kernel]
        if not (job.workspace.has("report") and _stands(job.workspace.load("report", Report), variant, most_growth)):
            _finalize_one(job.context_in(context), variant, tuned.step.training, most_growth)
            context.observer.saved()


def _finalize_one(context: StageContext[SearchRequest], variant: Variant, training: Training, growth: float) -> None:
    """Checks that hang or crash cost only this op its pull request."""
    approval = Approval(variant=variant.name, digest=variant.patch.digest)
    try:
        finalize(replace(context, approval=approval), training, growth)
    except CudaFailed:
        raise
    except ExperimentFailed as failure:
        report = Report(machine=context.lab.machine(), variant=variant.name, patch=variant.patch)
        context.workspace.save("report", report.model_copy(update={"failure": f"They could not finish. {failure}"}))


def _stands(report: Report, variant: Variant, most_growth: float) -> bool:
    pair = report.saving and report.saving.pair
    return report.patch == variant.patch and not report.failure and not (pair and pair.memory_growth > most_growth)


def _after_finalizing(request: TuneRequest, workspace: Workspace) -> Outcome:
    tuned = Tuned(request, workspace)
    jobs = {kernel: tuned.jobs[kernel] for kernel in tuned.applied}
    outcomes = {kernel: after_finalize(job.request, job.workspace, plots=False) for kernel, job in jobs.items()}
    opened = [replace(each, part=kernel) for kernel, its in outcomes.items() for each in its.pull_requests]
    if any(not may_change(each.part, path) for each in opened for path in each.patch.files):
        raise Refusal("A winner changes a file that is not its kernel's.")
    reports = (its.message.partition("\n\n") for its in outcomes.values())
    message = markdown.paragraphs(
        f"**{len(opened)} of {wording.counted(len(jobs), 'change')} passed the final checks.**",
        *(f"{verdict}\n\n{markdown.details('Its report', rest)}" for verdict, _, rest in reports),
    )
    return Outcome(
        Next.DONE if opened else Next.FAILED,
        message,
        result=Finalized(passed={kernel: bool(its.pull_requests) for kernel, its in outcomes.items()}),
        pull_requests=opened,
        approved=together(tuned.applied),
        implementations=[each for its in outcomes.values() for each in its.implementations],
    )


STEP = Workflow(
    "step",
    "Measure a model's training step with and without Liger, and say where the time is",
    "MODEL [options]",
    StepRequest,
    parse_step,
    (Stage("step", step, after_step, is_done=lambda workspace: workspace.has("step")),),
    preflight=_preflight,
    sources=lambda tree, request: tree.files(PACKAGE_FILES),
    options="batch_size=N, seq_len=N, num_layers=N, dtype=bfloat16, checkpointing=on, compile=on, gpu=FAMILY",
)

TUNE = Workflow[TuneRequest](
    "tune",
    "Optimize the ops with most to gain in a model's training step, and open a pull request for each",
    "MODEL [options]",
    TuneRequest,
    parse_tune,
    (
        Stage(
            "step",
            lambda context: step(context, in_full=False),
            _after_first_step,
            is_done=lambda workspace: workspace.has("step"),
            is_passed=lambda workspace: any(workspace.root.glob("*/records")),
        ),
        Stage("tune", tune, _after_tuning),
        Stage("finalize", _finalize_each, _after_finalizing),
    ),
    preflight=_preflight,
    sources=STEP.sources,
    may_change=lambda request, path: may_change(PurePosixPath(path).stem, path),
    options=f"{STEP.options}, variants=N, memory=+N% of the step's peak, only=sweeps|rewrites|generator|claude, auto",
    revising=Revising("tune", changes_of_each),
)
