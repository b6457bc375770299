"""Acts on a finished stage, of whatever workflow."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from liger_perf_bot.history import recording
from liger_perf_bot.jobs import checkpoints, on_pull_request, scheduled_checks
from liger_perf_bot.jobs.transaction import Turn
from liger_perf_bot.messages import failures, progress
from liger_perf_bot.outbox import pull_request_template, pull_requests, report_links, writes
from liger_perf_bot.store import workspaces
from liger_perf_bot.store.tables import Job, Kind, Origin, State, Trigger
from liger_perf_workflows.liger.paths import may_change
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.workflow import Next, Outcome, PullRequest
from liger_perf_workflows.workspace import Workspace

_TICKS_BETWEEN_LOOKS = 6
_LONGEST_TITLE = 256


def conclude(turn: Turn) -> None:
    job = turn.job
    with _workspace(turn) as workspace:
        outcome = turn.workflow.stage(job.stage.name).conclude(job.request, workspace)
        recording.record(turn.bot.store, job, workspace)
        for choice in outcome.choices:
            _check_paths(job, choice.patch)
        if outcome.pull_request:
            _check_final(job, outcome.pull_request.patch)
        if job.trigger is Trigger.SCHEDULE:
            job.stage.report = outcome.message
            scheduled_checks.conclude(turn, workspace)
            return
        outcome = _linked(turn, outcome, workspace)
        if job.verdict:
            job.stage.report = outcome.message
            on_pull_request.conclude(turn, job.verdict, workspace, outcome.message)
            return
    if outcome.next is Next.FAILED:
        turn.end(State.FAILED, outcome.message, progress.retry())
        return
    job.stage.report = outcome.message
    if outcome.pull_request and job.origin is Origin.FORK:
        _post_patch(turn, outcome.message, outcome.pull_request.patch)
    elif outcome.pull_request:
        _propose(turn, outcome.pull_request)
    elif outcome.next is Next.CHECKPOINT:
        checkpoints.post(turn, outcome)
    else:
        turn.end(State.DONE, outcome.message)


def cut_short(turn: Turn, cause: str) -> None:
    """Fails the job. A check keeps the kernels that it got through, or one that is too long would never end."""
    job = turn.job
    if job.trigger is Trigger.SCHEDULE:
        with _workspace(turn) as workspace:
            if workspace.has(job.stage.name):
                recording.record(turn.bot.store, job, workspace)
                scheduled_checks.conclude(turn, workspace, failure=cause)
                return
    turn.fail(cause)


def await_pull_request(turn: Turn) -> None:
    write = turn.job.pull_request
    assert write is not None
    turn.job.due_at = time.time() + _TICKS_BETWEEN_LOOKS * turn.bot.settings.tick_seconds
    if write.failure:
        turn.fail(write.failure)
    elif write.github_id and write.url:
        link = progress.pull_request_opened(write.github_id, write.url, write.payload["draft"])
        turn.end(State.DONE, turn.job.stage.report or "", link)
    elif turn.overdue:
        write.due_at = write.holder = None
        turn.fail(failures.publishing_too_slow(turn.bot.settings.publish_seconds, write.payload["branch"]))


@contextmanager
def _workspace(turn: Turn) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="liger-perf-outcome-") as scratch:
        yield workspaces.unpacked_workspace(turn.session, turn.job, Path(scratch))


def _check_paths(job: Job, patch: Patch) -> None:
    if foreign := sorted(path for path in patch.files if not may_change(job.request.kernel, path)):
        raise Refusal(failures.foreign_files(foreign))


def _check_final(job: Job, patch: Patch) -> None:
    _check_paths(job, patch)
    if patch.digest != job.stage.approved_digest:
        raise Refusal(failures.not_the_approved_patch())
    if not patch.diff:
        raise Refusal(failures.empty_patch())


def _post_patch(turn: Turn, report: str, patch: Patch) -> None:
    job = turn.job
    pull_requests.check_snapshot(turn.bot.repo(job), patch, job.commit)
    (link,) = writes.linked_files(turn.session, job, {"fork.patch": patch.diff.encode()}).values()
    turn.say(report)
    turn.end(State.DONE, progress.patch_for_a_fork(job.commit, patch.diff, link))


def _propose(turn: Turn, pull_request: PullRequest) -> None:
    job = turn.job
    template = pull_request_template.template_of(turn.bot.repo(job))
    body = pull_request_template.follow(template, pull_request.body) if template else pull_request.body
    proposal = pull_requests.Proposal(
        title=pull_request.title[:_LONGEST_TITLE],
        body=writes.fitted(turn.session, job, body),
        draft=pull_request.draft,
        patch=pull_request.patch,
        branch=f"liger-perf/{job.workflow}-{job.request.kernel}-{job.key}",
        base_branch=job.base_branch,
        snapshot=job.commit,
    )
    job.pull_request = writes.add(turn.session, job, Kind.PULL_REQUEST, proposal.model_dump())
    turn.enter(State.PUBLISHING)


def _linked(turn: Turn, outcome: Outcome, workspace: Workspace) -> Outcome:
    linked = report_links.linker(turn.session, turn.job, workspace, outcome.images)
    pull_request = outcome.pull_request and replace(outcome.pull_request, body=linked(outcome.pull_request.body))
    return replace(outcome, message=linked(outcome.message), pull_request=pull_request)
