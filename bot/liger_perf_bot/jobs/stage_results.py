"""Acts on a finished stage, of whatever workflow."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from liger_perf_bot.history import recording
from liger_perf_bot.jobs import checkpoints, on_pull_request, scheduled_checks
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.messages import failures, progress
from liger_perf_bot.outbox import pull_request_template, pull_requests, report_links, writes
from liger_perf_bot.store import workspaces
from liger_perf_bot.store.tables import Kind, Origin, State, Trigger
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.workflow import Next, Outcome, PullRequest
from liger_perf_workflows.workspace import Workspace

_TICKS_BETWEEN_LOOKS = 6
_LONGEST_TITLE = 256


def conclude(transaction: Transaction) -> None:
    job = transaction.job
    with _workspace(transaction) as workspace:
        outcome = _recorded_outcome(transaction, workspace)
        for choice in outcome.choices:
            _check_paths(transaction, choice.patch)
        if outcome.pull_request:
            _check_final(transaction, outcome.pull_request.patch)
        if job.trigger is Trigger.SCHEDULE:
            job.stage.report = outcome.message
            scheduled_checks.conclude(transaction, outcome, workspace)
            return
        outcome = _linked(transaction, outcome, workspace)
        if job.verdict and outcome.check_run:
            job.stage.report = outcome.message
            on_pull_request.conclude(transaction, job.verdict, outcome.check_run, outcome.message)
            return
    if outcome.next is Next.FAILED:
        transaction.end(State.FAILED, outcome.message, progress.retry())
        return
    job.stage.report = outcome.message
    if outcome.pull_request and job.origin is Origin.FORK:
        _post_patch(transaction, outcome.message, outcome.pull_request.patch)
    elif outcome.pull_request:
        _propose(transaction, outcome.pull_request)
    elif outcome.next is Next.CHECKPOINT:
        checkpoints.post(transaction, outcome)
    else:
        transaction.end(State.DONE, outcome.message)


def cut_short(transaction: Transaction, cause: str) -> None:
    """Fails the job. A check keeps the kernels that it got through, or one that is too long would never end."""
    job = transaction.job
    if job.trigger is Trigger.SCHEDULE:
        with _workspace(transaction) as workspace:
            if workspace.has(job.stage.name):
                outcome = _recorded_outcome(transaction, workspace)
                scheduled_checks.conclude(transaction, outcome, workspace, failure=cause)
                return
    transaction.fail(cause)


def await_pull_request(transaction: Transaction) -> None:
    write = transaction.job.pull_request
    assert write is not None
    transaction.job.due_at = time.time() + _TICKS_BETWEEN_LOOKS * transaction.bot.settings.tick_seconds
    if write.failure:
        transaction.fail(write.failure)
    elif write.github_id and write.url:
        link = progress.pull_request_opened(write.github_id, write.url, write.payload["draft"])
        transaction.end(State.DONE, transaction.job.stage.report or "", link)
    elif transaction.overdue:
        write.due_at = write.holder = None
        transaction.fail(
            failures.publishing_too_slow(transaction.bot.settings.publish_seconds, write.payload["branch"])
        )


@contextmanager
def _workspace(transaction: Transaction) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="liger-perf-outcome-") as scratch:
        yield workspaces.unpacked_workspace(transaction.session, transaction.job, Path(scratch))


def _recorded_outcome(transaction: Transaction, workspace: Workspace) -> Outcome:
    outcome = transaction.workflow.stage(transaction.job.stage.name).conclude(transaction.request, workspace)
    recording.record(transaction.bot.store, transaction.job, outcome.figures)
    return outcome


def _check_paths(transaction: Transaction, patch: Patch) -> None:
    if foreign := transaction.workflow.foreign_files(transaction.request, patch):
        raise Refusal(failures.foreign_files(foreign))


def _check_final(transaction: Transaction, patch: Patch) -> None:
    _check_paths(transaction, patch)
    if patch.digest != transaction.job.stage.approved_digest:
        raise Refusal(failures.not_the_approved_patch())
    if not patch.diff:
        raise Refusal(failures.empty_patch())


def _post_patch(transaction: Transaction, report: str, patch: Patch) -> None:
    job = transaction.job
    pull_requests.check_snapshot(transaction.bot.repo(job), patch, job.commit)
    (link,) = writes.linked_files(transaction.session, job, {"fork.patch": patch.diff.encode()}).values()
    transaction.say(report)
    transaction.end(State.DONE, progress.patch_for_a_fork(job.commit, patch.diff, link))


def _propose(transaction: Transaction, pull_request: PullRequest) -> None:
    job = transaction.job
    template = pull_request_template.template_of(transaction.bot.repo(job))
    body = pull_request_template.follow(template, pull_request.body) if template else pull_request.body
    proposal = pull_requests.Proposal(
        title=pull_request.title[:_LONGEST_TITLE],
        body=writes.fitted(transaction.session, job, body),
        draft=pull_request.draft,
        patch=pull_request.patch,
        branch=f"liger-perf/{job.workflow}-{job.subject}-{job.key}",
        base_branch=job.base_branch,
        snapshot=job.commit,
    )
    job.pull_request = writes.add(transaction.session, job, Kind.PULL_REQUEST, proposal.model_dump())
    transaction.enter(State.PUBLISHING)


def _linked(transaction: Transaction, outcome: Outcome, workspace: Workspace) -> Outcome:
    linked = report_links.linker(transaction.session, transaction.job, transaction.request, workspace, outcome.images)
    pull_request = outcome.pull_request and replace(outcome.pull_request, body=linked(outcome.pull_request.body))
    return replace(outcome, message=linked(outcome.message), pull_request=pull_request)
