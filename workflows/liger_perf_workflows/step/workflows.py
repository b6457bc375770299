"""`step`, and `tune`, which starts with it."""

from dataclasses import replace
from pathlib import PurePosixPath

from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.paths import PACKAGE_FILES, may_change
from liger_perf_workflows.options.model_requests import StepRequest, TuneRequest, parse_step, parse_tune
from liger_perf_workflows.step.final_checks import after_finalizing, finalize_each, has_a_passed_change
from liger_perf_workflows.step.op_jobs import together
from liger_perf_workflows.step.report import step_message
from liger_perf_workflows.step.stage import after_step, step
from liger_perf_workflows.step.tuning import changes_of_each, ops_to_search, tune
from liger_perf_workflows.step.tuning_report import Tuned
from liger_perf_workflows.text import markdown
from liger_perf_workflows.training.setup import training_for
from liger_perf_workflows.training.steps import MeasuredStep
from liger_perf_workflows.workflow import (
    AND_A_PULL_REQUEST,
    Choice,
    Next,
    Outcome,
    Revising,
    Stage,
    Workflow,
)
from liger_perf_workflows.workspace import Workspace

_TOGETHER = "v1"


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
        return Outcome(Next.FAILED if tuned.has_failed else Next.DONE, tuned.message(), result=tuned.tuning)
    by_model = any(each.written_by_model for each in tuned.applied.values())
    return Outcome(
        Next.CHECKPOINT,
        tuned.message(),
        approval_starts=f"put each change through Liger's tests{AND_A_PULL_REQUEST}",
        choices=[Choice(_TOGETHER, together(tuned.applied), by_model)],
        result=tuned.tuning,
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
        Stage("finalize", finalize_each, after_finalizing, has_a_part=has_a_passed_change),
    ),
    preflight=_preflight,
    sources=STEP.sources,
    may_change=lambda request, path: may_change(PurePosixPath(path).stem, path),
    options=f"{STEP.options}, variants=N, memory=+N% of the step's peak, only=sweeps|rewrites|generator|claude, auto",
    revising=Revising("tune", changes_of_each),
)
