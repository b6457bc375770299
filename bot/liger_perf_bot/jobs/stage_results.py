"""Acts on a finished stage, of whatever workflow."""

from dataclasses import replace

from liger_perf_bot.history import recording
from liger_perf_bot.jobs import checkpoints, on_pull_request, publishing, scheduled_checks
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.messages import failures, progress
from liger_perf_bot.outbox import report_links
from liger_perf_bot.store import workspaces
from liger_perf_bot.store.tables import Origin, State, Trigger
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.text import markdown
from liger_perf_workflows.workflow import Next, Outcome
from liger_perf_workflows.workspace import Workspace


def conclude(transaction: Transaction, stopped_by: str | None = None) -> None:
    job = transaction.job
    with workspaces.scratch_workspace(transaction.session, job) as workspace:
        outcome = _recorded_outcome(transaction, workspace)
        for choice in outcome.choices:
            _check_paths(transaction, choice.patch)
        if patch := outcome.patch:
            _check_final(transaction, outcome, outcome.approved or patch)
        if job.trigger is Trigger.SCHEDULE:
            job.stage.report = outcome.message
            scheduled_checks.conclude(transaction, outcome, workspace, stopped_by)
            return
        outcome = _linked(transaction, outcome, workspace)
        if stopped_by is not None:
            remark = progress.stopped_partway(job.stage.name, stopped_by)
            outcome = replace(outcome, message=markdown.paragraphs(outcome.message, remark))
        if job.verdict and outcome.check_run:
            job.stage.report = outcome.message
            on_pull_request.conclude(transaction, job.verdict, outcome.check_run, outcome.message)
            return
    if outcome.next is Next.FAILED:
        transaction.end(State.FAILED, outcome.message, progress.retry())
        return
    job.stage.report = outcome.message
    if patch and job.origin is Origin.FORK:
        publishing.post_patch(transaction, outcome.message, patch)
    elif patch:
        publishing.propose(transaction, outcome.pull_requests)
    elif outcome.next is Next.CHECKPOINT:
        checkpoints.post(transaction, outcome)
    else:
        transaction.end(State.DONE, outcome.message)


def cut_short(transaction: Transaction, cause: str) -> None:
    """Fails the job, unless its stage has finished a part that stands by itself."""
    if _has_a_part(transaction):
        conclude(transaction, stopped_by=cause)
    else:
        transaction.fail(cause)


def _has_a_part(transaction: Transaction) -> bool:
    if not (has_a_part := transaction.workflow.stage(transaction.job.stage.name).has_a_part):
        return False
    with workspaces.scratch_workspace(transaction.session, transaction.job) as workspace:
        return has_a_part(transaction.request, workspace)


def _recorded_outcome(transaction: Transaction, workspace: Workspace) -> Outcome:
    outcome = transaction.workflow.stage(transaction.job.stage.name).conclude(transaction.request, workspace)
    # A revision works on a commit that may be old, and the history dates figures by their job.
    if transaction.job.revised_job_id is None:
        recording.record(transaction.bot.store, transaction.job, outcome.figures)
    return outcome


def _check_paths(transaction: Transaction, patch: Patch) -> None:
    if foreign := transaction.workflow.foreign_files(transaction.request, patch):
        raise Refusal(failures.foreign_files(foreign))


def _check_final(transaction: Transaction, outcome: Outcome, whole: Patch) -> None:
    _check_paths(transaction, whole)
    parts = [each.patch for each in outcome.pull_requests]
    if whole.digest != transaction.job.stage.approved_digest or not all(map(whole.holds, parts)):
        raise Refusal(failures.not_the_approved_patch())
    if not all(each.diff for each in parts):
        raise Refusal(failures.empty_patch())


def _linked(transaction: Transaction, outcome: Outcome, workspace: Workspace) -> Outcome:
    linked = report_links.linker(transaction.session, transaction.job, transaction.request, workspace, outcome.images)
    pull_requests = [replace(each, body=linked(each.body)) for each in outcome.pull_requests]
    return replace(outcome, message=linked(outcome.message), pull_requests=pull_requests)
