"""Keeps the check run and the comment of a pull request's verdict in step with its job and its head."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from liger_perf_bot.messages import bench
from liger_perf_bot.outbox import writes
from liger_perf_bot.store.tables import InThread, Kind, PullVerdict, State
from liger_perf_workflows.workflow import CheckRun

_LONGEST_TITLE = 200
# None of these lets a required check pass.
_CONCLUSIONS_WITHOUT_A_VERDICT = {
    State.FAILED: "cancelled",
    State.REJECTED: "cancelled",
    State.CANCELLED: "cancelled",
    State.EXPIRED: "timed_out",
}


def new(session: Session, thread: InThread, head: str, name: str, base: str | None = None) -> PullVerdict:
    verdict = PullVerdict(installation=thread.installation, repository=thread.repository, issue=thread.issue)
    verdict.head, verdict.name, verdict.check_run = head, name, writes.add(session, thread, Kind.CHECK_RUN, {})
    verdict.base = base
    session.add(verdict)
    return verdict


def in_thread(session: Session, thread: InThread) -> list[PullVerdict]:
    """Oldest first."""
    mine = select(PullVerdict).where(PullVerdict.repository == thread.repository, PullVerdict.issue == thread.issue)
    return list(session.scalars(mine.order_by(PullVerdict.id)))


def show_state(session: Session, verdict: PullVerdict, state: State, cause: str = "", page: str | None = None) -> None:
    if verdict.conclusion is None:
        verdict.conclusion, verdict.title = _CONCLUSIONS_WITHOUT_A_VERDICT.get(state), bench.state_title(state)
        _show(session, verdict, verdict.title, bench.state_summary(state, verdict.head, cause), state, page)


def show_refusal(session: Session, verdict: PullVerdict, cause: str) -> None:
    verdict.conclusion, verdict.title = _CONCLUSIONS_WITHOUT_A_VERDICT[State.FAILED], bench.refused_title()
    _show(session, verdict, verdict.title, bench.state_summary(State.FAILED, verdict.head, cause))


def deliver(session: Session, verdict: PullVerdict, result: CheckRun, body: str, asked: bool) -> None:
    """Unasked, it notifies the thread only of news."""
    verdict.conclusion = result.conclusion
    if result.may_be_accepted:
        # A comment of its own, so that nobody accepts it who has read only an earlier head's.
        body, asked = bench.with_offer_to_accept(body, verdict.head), True
    verdict.title, verdict.body = result.title[:_LONGEST_TITLE], body
    title = verdict.title
    if verdict.replaced_by:
        title, body = _as_stale(verdict, judged_again=False)
    _show(session, verdict, title, body)
    posted = [each for each in in_thread(session, verdict) if each.comment and each.name == verdict.name]
    if not asked and posted and (last := posted[-1]).comment and bench.says_the_same(last.title, verdict.title):
        verdict.comment, last.comment = last.comment, None
        writes.edit(session, verdict.comment, body)
    elif asked or posted or result.is_news:
        verdict.comment = writes.comment(session, verdict, body)


def accept(session: Session, verdict: PullVerdict, login: str) -> None:
    assert verdict.job and verdict.body
    verdict.conclusion = "neutral" if (verdict.job.attempt.machine or {}).get("simulated") else "success"
    verdict.title = bench.accepted_title(verdict.title)[:_LONGEST_TITLE]
    verdict.body = bench.accepted(verdict.body, verdict.head, login)
    _show(session, verdict, verdict.title, verdict.body)
    if verdict.comment:
        writes.edit(session, verdict.comment, verdict.body)


def mark_stale(session: Session, verdict: PullVerdict, head: str, judged_again: bool) -> None:
    """Its check run keeps its conclusion, which is still true of that commit."""
    verdict.replaced_by = head
    if verdict.body:
        title, body = _as_stale(verdict, judged_again)
        _show(session, verdict, title, body)
        if verdict.comment:
            writes.edit(session, verdict.comment, body, restores=False)


def withdraw(session: Session, verdict: PullVerdict) -> None:
    """The pull request now brings in other commits, so even its check run is no longer true."""
    verdict.title, body = bench.of_another_base(verdict.body or "")
    verdict.conclusion, verdict.body = "action_required", None
    _show(session, verdict, verdict.title, body)
    if verdict.comment:
        writes.edit(session, verdict.comment, body, restores=False)


def _as_stale(verdict: PullVerdict, judged_again: bool) -> tuple[str, str]:
    body, verdict.body = verdict.body or "", None
    return bench.stale_title(verdict.title), bench.stale(body, verdict.head, verdict.replaced_by or "", judged_again)


def _show(
    session: Session,
    verdict: PullVerdict,
    title: str,
    summary: str,
    state: State | None = None,
    page: str | None = None,
) -> None:
    status = {"status": "in_progress" if state is State.RUNNING else "queued"}
    if verdict.conclusion:
        status = {"status": "completed", "conclusion": verdict.conclusion}
    fields = {"name": verdict.name, **status, "output": {"title": title, "summary": summary}}
    payload = {"commit": verdict.head, "fields": fields | ({"details_url": page} if page else {})}
    if verdict.check_run in session.new:
        verdict.check_run.payload = payload
    else:
        writes.add(session, verdict, Kind.CHECK_RUN, {"of": verdict.check_run.id, **payload})
