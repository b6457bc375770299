"""The last stage of `tune`: the final checks of each winner, and a pull request for each that passes."""

from dataclasses import replace

from liger_perf_workflows.judging import wording
from liger_perf_workflows.liger.paths import may_change
from liger_perf_workflows.optimize.conclusions import after_finalize
from liger_perf_workflows.optimize.finalize import finalize
from liger_perf_workflows.options.model_requests import TuneRequest
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.search.records import Report
from liger_perf_workflows.step.op_jobs import together
from liger_perf_workflows.step.tuned_step import step_memory_limit
from liger_perf_workflows.step.tuning_report import Tuned
from liger_perf_workflows.text import markdown
from liger_perf_workflows.workflow import Approval, Next, Outcome, StageContext
from liger_perf_workflows.workspace import Workspace


class Finalized(Record):
    # By kernel, whether its winner passed the final checks.
    passed: dict[str, bool]


def finalize_each(context: StageContext[TuneRequest]) -> None:
    """Checks that can't finish stop the stage, but only once the other ops have had theirs.

    A verdict stands when another runner takes the stage over.
    """
    tuned = Tuned(context.request, context.workspace)
    if context.approval is None or context.approval.digest != together(tuned.applied).digest:
        raise Refusal("The approved diff is not that of this job's winners.")
    stopped = []
    for kernel in (each for each in _to_publish(tuned) if not _report_of(tuned, each)):
        job, variant = tuned.jobs[kernel], tuned.applied[kernel]
        approval = Approval(variant=variant.name, digest=variant.patch.digest)
        job.workspace.forget("report")
        try:
            finalize(
                replace(job.context_in(context), approval=approval),
                tuned.step.training,
                step_memory_limit(context.request),
            )
        except Refusal as failure:
            stopped.append(f"The final checks of `{kernel}` could not finish. {failure}")
        context.observer.saved()
    if stopped:
        reports = {kernel: its for kernel in _to_publish(tuned) if (its := _report_of(tuned, kernel))}
        failed = [f"`{kernel}` failed them. {its.failure}" for kernel, its in reports.items() if its.failure]
        raise Refusal(" ".join([*stopped, *failed]))


def has_a_passed_change(request: TuneRequest, workspace: Workspace) -> bool:
    tuned = Tuned(request, workspace)
    return any(_has_passed(tuned, each) for each in _to_publish(tuned))


def after_finalizing(request: TuneRequest, workspace: Workspace) -> Outcome:
    tuned = Tuned(request, workspace)
    kernels = _to_publish(tuned)
    jobs = {kernel: tuned.jobs[kernel] for kernel in kernels if _report_of(tuned, kernel)}
    outcomes = {kernel: after_finalize(job.request, job.workspace, plots=False) for kernel, job in jobs.items()}
    opened = [replace(each, part=kernel) for kernel, its in outcomes.items() for each in its.pull_requests]
    if any(not may_change(each.part, path) for each in opened for path in each.patch.files):
        raise Refusal("A winner changes a file that is not its kernel's.")
    reports = (its.message.partition("\n\n") for its in outcomes.values())
    message = markdown.paragraphs(
        f"**{len(opened)} of {wording.counted(len(kernels), 'change')} passed the final checks.**",
        *(f"The checks of {markdown.code(each)} did not finish." for each in kernels if each not in jobs),
        *(f"{verdict}\n\n{markdown.details('Its report', rest)}" for verdict, _, rest in reports),
    )
    return Outcome(
        Next.DONE if opened else Next.FAILED,
        message,
        result=Finalized(passed={kernel: any(each.part == kernel for each in opened) for kernel in kernels}),
        pull_requests=opened,
        approved=together(tuned.applied),
        implementations=[each for its in outcomes.values() for each in its.implementations],
    )


def _to_publish(tuned: Tuned) -> list[str]:
    return [kernel for kernel in tuned.applied if tuned.request.may_publish(kernel)]


def _report_of(tuned: Tuned, kernel: str) -> Report | None:
    """None if it is of another variant, or passed under a wider limit on memory."""
    if (report := tuned.jobs[kernel].report) is None:
        return None
    pair = report.saving and report.saving.pair
    return None if pair and not report.failure and pair.memory_growth > step_memory_limit(tuned.request) else report


def _has_passed(tuned: Tuned, kernel: str) -> bool:
    report = _report_of(tuned, kernel)
    return report is not None and not report.failure
