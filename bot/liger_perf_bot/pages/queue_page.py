"""The queue: the jobs that haven't ended, and the last that have."""

from fastapi import Response
from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import selectinload

from liger_perf_bot.pages.visit import Query, Visit
from liger_perf_bot.store.queue import in_order
from liger_perf_bot.store.tables import Job, Stage, State

_MOST_UNENDED, _ENDED_A_PAGE = 300, 30
_REFRESH_SECONDS = 30
_UNENDED = [State.RUNNING, State.PUBLISHING, State.QUEUED, State.AWAITING_APPROVAL]


class _Paging(Query):
    page: int = Field(default=1, ge=1, le=10**6)


def queue(visit: Visit) -> Response:
    page, session, repositories = visit.query(_Paging).page, visit.session, visit.readable()
    readable = Job.repository_id.in_([each.id for each in repositories])
    places = {each.id: each.place for each in in_order(session)}
    # Ordered before they are loaded, so that it is the end of the queue that a limit cuts off.
    unended = sorted(
        session.execute(select(Job.id, Job.state).where(readable, Job.state.in_(_UNENDED))),
        key=lambda row: (_UNENDED.index(row.state), places.get(row.id, 0), row.id),
    )
    shown = [row.id for row in unended[:_MOST_UNENDED]]
    whole = select(Job).options(selectinload(Job.stages).selectinload(Stage.attempts))
    loaded = {job.id: job for job in session.scalars(whole.where(Job.id.in_(shown)))}
    with_verdicts = select(Job).options(selectinload(Job.verdict))
    newest_ended = with_verdicts.where(readable, Job.state.not_in(_UNENDED)).order_by(Job.id.desc())
    ended = session.scalars(newest_ended.offset((page - 1) * _ENDED_A_PAGE).limit(_ENDED_A_PAGE + 1)).all()
    response = visit.page(
        "queue.html",
        repositories=sorted(repositories, key=lambda each: each.name.lower()),
        unended=[loaded[each] for each in shown],
        not_shown=len(unended) - len(shown),
        places=places,
        ended=ended[:_ENDED_A_PAGE],
        page=page,
        has_older=len(ended) > _ENDED_A_PAGE,
    )
    if page == 1:
        response.headers["Refresh"] = str(_REFRESH_SECONDS)
    return response
