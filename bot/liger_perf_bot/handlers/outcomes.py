"""Acts on a finished stage, of whatever workflow."""

import hashlib
from dataclasses import replace

from liger_perf_bot import messages, outbox
from liger_perf_bot.handlers import checkpoints
from liger_perf_bot.handlers.turn import Turn
from liger_perf_bot.publishing import PLOTS_BRANCH, Proposal
from liger_perf_bot.store.tables import Job, Kind, State
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.workflow import Next, Outcome, PullRequest
from liger_perf_workflows.workspace import Workspace

_PNG = b"\x89PNG\r\n\x1a\n"
_LARGEST_PLOT = 5 * 2**20
_LONGEST_TITLE = 256


def conclude(turn: Turn) -> None:
    job = turn.job
    try:
        workspace = turn.bot.artifacts.unpacked_workspace(job)
        outcome = turn.workflow.stage(job.stage.name).conclude(job.request, workspace)
        if outcome.pull_request:
            _check_patch(job, outcome.pull_request.patch)
        outcome = _with_plots_linked(turn, outcome, workspace)
    except Refusal as refusal:
        turn.fail(str(refusal))
        return
    if outcome.next is Next.FAILED:
        turn.end(State.FAILED, outcome.message)
        return
    job.stage.report = outcome.message
    if outcome.pull_request:
        _propose(turn, outcome.pull_request)
    elif outcome.next is Next.CHECKPOINT:
        checkpoints.post(turn, outcome)
    else:
        turn.end(State.DONE, outcome.message)


def await_pull_request(turn: Turn) -> None:
    write = turn.job.pull_request
    assert write is not None
    if write.failure:
        turn.fail(write.failure)
    elif write.github_id and write.url:
        link = messages.pull_request_opened(write.github_id, write.url, write.payload["draft"])
        turn.end(State.DONE, turn.job.stage.report or "", link)


def _check_patch(job: Job, patch: Patch) -> None:
    if foreign := patch.foreign_files(job.request.kernel):
        raise Refusal(messages.foreign_files(foreign))
    if patch.digest != job.stage.approved_digest:
        raise Refusal(messages.not_the_approved_patch())
    if not patch.diff:
        raise Refusal(messages.empty_patch())


def _propose(turn: Turn, pull_request: PullRequest) -> None:
    job = turn.job
    proposal = Proposal(
        title=pull_request.title[:_LONGEST_TITLE],
        body=outbox.fitted(pull_request.body),
        draft=pull_request.draft,
        patch=pull_request.patch,
        branch=f"liger-perf/{job.workflow}-{job.request.kernel}-{job.key}",
        base_branch=job.base_branch,
        snapshot=job.commit,
    )
    job.pull_request = outbox.add(turn.session, job, Kind.PULL_REQUEST, proposal.model_dump())
    turn.enter(State.PUBLISHING)


def _with_plots_linked(turn: Turn, outcome: Outcome, workspace: Workspace) -> Outcome:
    job, kernel = turn.job, turn.job.request.kernel
    plots = {path: _read_plot(workspace, path) for path in outcome.images}
    if not plots:
        return outcome
    # Named by content, so that a link always shows the plot that it was posted with.
    names = {path: f"{kernel}/{hashlib.sha256(content).hexdigest()[:16]}.png" for path, content in plots.items()}
    outbox.plots(turn.session, job, kernel, {names[path]: content for path, content in plots.items()})

    def linked(body: str) -> str:
        for path, name in names.items():
            body = body.replace(f"]({path})", f"]({job.repository_url}/blob/{PLOTS_BRANCH}/{name}?raw=true)")
        return body

    pull_request = outcome.pull_request and replace(outcome.pull_request, body=linked(outcome.pull_request.body))
    return replace(outcome, message=linked(outcome.message), pull_request=pull_request)


def _read_plot(workspace: Workspace, name: str) -> bytes:
    path = (workspace.root / name).resolve()
    if path.is_relative_to(workspace.root.resolve()) and path.is_file() and path.stat().st_size <= _LARGEST_PLOT:
        content = path.read_bytes()
        if content.startswith(_PNG):
            return content
    raise Refusal(messages.not_a_plot(name))
