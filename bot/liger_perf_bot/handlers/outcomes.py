"""Acts on a finished stage, of whatever workflow."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from liger_perf_bot import artifacts, outbox, publishing, templates
from liger_perf_bot.handlers import checkpoints
from liger_perf_bot.handlers.turn import Turn
from liger_perf_bot.messages import causes, course
from liger_perf_bot.store.tables import Job, Kind, Origin, State
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.workflow import Next, Outcome, PullRequest
from liger_perf_workflows.workspace import Workspace

_PNG = b"\x89PNG\r\n\x1a\n"
_LARGEST_PLOT = 5 * 2**20
_MOST_PLOTS = 20
_TICKS_BETWEEN_LOOKS = 6
_LONGEST_TITLE = 256


def conclude(turn: Turn) -> None:
    job = turn.job
    with tempfile.TemporaryDirectory(prefix="liger-perf-outcome-") as scratch:
        workspace = artifacts.unpacked_workspace(turn.session, job, Path(scratch))
        outcome = turn.workflow.stage(job.stage.name).conclude(job.request, workspace)
        for choice in outcome.choices:
            _check_paths(job, choice.patch)
        if outcome.pull_request:
            _check_final(job, outcome.pull_request.patch)
        outcome = _with_plots_linked(turn, outcome, workspace)
    if outcome.next is Next.FAILED:
        turn.end(State.FAILED, outcome.message, course.retry())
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


def await_pull_request(turn: Turn) -> None:
    write = turn.job.pull_request
    assert write is not None
    turn.job.due_at = time.time() + _TICKS_BETWEEN_LOOKS * turn.bot.settings.tick_seconds
    if write.failure:
        turn.fail(write.failure)
    elif write.github_id and write.url:
        link = course.pull_request_opened(write.github_id, write.url, write.payload["draft"])
        turn.end(State.DONE, turn.job.stage.report or "", link)
    elif turn.overdue:
        write.due_at = write.holder = None
        turn.fail(causes.publishing_too_slow(turn.bot.settings.publish_seconds, write.payload["branch"]))


def _check_paths(job: Job, patch: Patch) -> None:
    if foreign := patch.foreign_files(job.request.kernel):
        raise Refusal(causes.foreign_files(foreign))


def _check_final(job: Job, patch: Patch) -> None:
    _check_paths(job, patch)
    if patch.digest != job.stage.approved_digest:
        raise Refusal(causes.not_the_approved_patch())
    if not patch.diff:
        raise Refusal(causes.empty_patch())


def _post_patch(turn: Turn, report: str, patch: Patch) -> None:
    job = turn.job
    publishing.check_snapshot(turn.bot.repo(job), patch, job.commit)
    (link,) = outbox.linked_files(turn.session, job, {"fork.patch": patch.diff.encode()}).values()
    turn.say(report)
    turn.end(State.DONE, course.patch_for_a_fork(job.commit, patch.diff, link))


def _propose(turn: Turn, pull_request: PullRequest) -> None:
    job = turn.job
    template = templates.template_of(turn.bot.repo(job))
    body = templates.follow(template, pull_request.body) if template else pull_request.body
    proposal = publishing.Proposal(
        title=pull_request.title[:_LONGEST_TITLE],
        body=outbox.fitted(turn.session, job, body),
        draft=pull_request.draft,
        patch=pull_request.patch,
        branch=f"liger-perf/{job.workflow}-{job.request.kernel}-{job.key}",
        base_branch=job.base_branch,
        snapshot=job.commit,
    )
    job.pull_request = outbox.add(turn.session, job, Kind.PULL_REQUEST, proposal.model_dump())
    turn.enter(State.PUBLISHING)


def _with_plots_linked(turn: Turn, outcome: Outcome, workspace: Workspace) -> Outcome:
    if not outcome.images:
        return outcome
    if len(outcome.images) > _MOST_PLOTS:
        raise Refusal(causes.too_many_plots(_MOST_PLOTS))
    links = outbox.linked_files(turn.session, turn.job, {path: _read_plot(workspace, path) for path in outcome.images})

    def linked(body: str) -> str:
        for path, link in links.items():
            body = body.replace(f"]({path})", f"]({link}?raw=true)")
        return body

    pull_request = outcome.pull_request and replace(outcome.pull_request, body=linked(outcome.pull_request.body))
    return replace(outcome, message=linked(outcome.message), pull_request=pull_request)


def _read_plot(workspace: Workspace, name: str) -> bytes:
    path = (workspace.root / name).resolve()
    inside = path.is_relative_to(workspace.root.resolve()) and name.endswith(".png")
    if inside and path.is_file() and path.stat().st_size <= _LARGEST_PLOT:
        content = path.read_bytes()
        if content.startswith(_PNG):
            return content
    raise Refusal(causes.not_a_plot(name))
