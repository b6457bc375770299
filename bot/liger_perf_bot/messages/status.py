"""The status comment. Markdown."""

from collections.abc import Mapping

from liger_perf_bot.messages.failures import duration
from liger_perf_bot.store.tables import Job
from liger_perf_workflows.request import GpuFamily, Request
from liger_perf_workflows.text.markdown import code, paragraphs, table, text
from liger_perf_workflows.wire import Progress

_STATES = {
    "queued": "waiting for a runner",
    "running": "running",
    "awaiting_approval": "waiting for an approval",
    "publishing": "opening the pull request",
}


def named(job: Job, request: Request) -> str:
    return code(f"{job.workflow} {request.label}".strip())


def whole(job: Job, request: Request, stages: Mapping[str, str], page: str | None) -> str:
    replaced_by, link = job.verdict and job.verdict.replaced_by, f" [Details]({page})" if page else ""
    return paragraphs(
        f"**{named(job, request)}: {_STATES.get(job.state, job.state)}.** {_commits(job, request.head)}{link}",
        f"**Stale:** a push has replaced that head with {code(replaced_by[:7])}." if replaced_by else "",
        table(["Stage", "State"], stages.items()),
    )


def stage_not_started() -> str:
    return "–"


def stage_done(gpu: object, approver: str | None, variant: str | None) -> str:
    where = f" on {text(str(gpu)[:80])}" if gpu else ""
    approval = f"; {f'{code(variant)} ' if variant else ''}approved by {code(approver)}" if approver else ""
    return f"done{where}{approval}"


def stage_cut_short() -> str:
    return "stopped partway"


def stage_at_rest(state: str, place: int | None) -> str:
    return _STATES.get(state, state) + (f", number {place} in the queue" if place else "")


def stage_running(attempt: int, progress: Progress | None, run_url: str | None) -> str:
    doing = text(progress.doing) if progress else "starting"
    steps = f" ({progress.done} of {progress.total})" if progress and progress.total else ""
    where = f", in [this run]({run_url})" if run_url else ""
    return f"{doing}{steps}{f', attempt {attempt}' if attempt > 1 else ''}{where}"


def why_queued(job: Job, place: int | None) -> str:
    gpu = "" if job.family is GpuFamily.AUTO else f" {job.family}"
    return f"It waits for a free{gpu} GPU{f', and is number {place} in the queue' if place else ''}."


def why_waiting(starts: str | None) -> str:
    return f"It waits for an approver's 👍, to {starts or 'go on'}."


def last_heard(seconds: float | None) -> str:
    if seconds is None:
        return "The runner hasn't asked for its job yet."
    return f"The runner was last heard from {duration(round(seconds))} ago."


def _commits(job: Job, head: str | None) -> str:
    branch, own = code(job.base_branch), code(job.commit[:7])
    if head and job.verdict:
        return f"{code(head[:7])} against {own}, its merge base with {branch}."
    if head and head != job.commit:
        return f"From {own} to {code(head[:7])} on {branch}."
    return f"From {branch} at {own}."
