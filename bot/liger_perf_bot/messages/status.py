"""The status comment. Markdown."""

from collections.abc import Mapping

from liger_perf_bot.messages.causes import duration
from liger_perf_workflows.markdown import code, paragraphs, table, text
from liger_perf_workflows.wire import Progress

_STATES = {
    "queued": "waiting for a runner",
    "running": "running",
    "awaiting_approval": "waiting for an approval",
    "publishing": "opening the pull request",
}


def whole(workflow: str, kernel: str, state: str, branch: str, commit: str, stages: Mapping[str, str]) -> str:
    return paragraphs(
        f"**{code(f'{workflow} {kernel}')}: {_STATES.get(state, state)}.** From {code(branch)} at {code(commit[:7])}.",
        table(["Stage", "State"], stages.items()),
    )


def stage_not_started() -> str:
    return "–"


def stage_done(gpu: object, approver: str | None, variant: str | None) -> str:
    where = f" on {text(str(gpu)[:80])}" if gpu else ""
    approval = f"; {f'{code(variant)} ' if variant else ''}approved by {code(approver)}" if approver else ""
    return f"done{where}{approval}"


def stage_at_rest(state: str, place: int | None) -> str:
    return _STATES.get(state, state) + (f", number {place} in the queue" if place else "")


def stage_running(attempt: int, progress: Progress | None, run_url: str | None) -> str:
    doing = text(progress.doing) if progress else "starting"
    steps = f" ({progress.done} of {progress.total})" if progress and progress.total else ""
    where = f", in [this run]({run_url})" if run_url else ""
    return f"{doing}{steps}{f', attempt {attempt}' if attempt > 1 else ''}{where}"


def last_heard(seconds: float | None) -> str:
    if seconds is None:
        return "The runner hasn't asked for its job yet."
    return f"The runner was last heard from {duration(round(seconds))} ago."
