"""The order in which queued jobs get a runner. People take turns, whoever asked first or most."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from liger_perf_bot.store.tables import Job, State
from liger_perf_workflows.request import GpuFamily


@dataclass(frozen=True)
class Waiting:
    id: int
    author: str
    repository: str
    family: GpuFamily
    # From 1, among the jobs that could take the same runner.
    place: int
    shown_place: int | None
    shown_at: float


def in_order(session: Session) -> list[Waiting]:
    columns = Job.id, Job.author, Job.repository, Job.family, Job.place, Job.status_at
    queued = sorted(session.execute(select(*columns).where(Job.state == State.QUEUED)), key=lambda row: row.id)
    if not queued:
        return []
    rounds = runners_by_person(session)
    served_at = {
        author: session.scalar(select(func.max(Job.launched_at)).where(Job.author == author)) or 0.0
        for author in {row.author for row in queued}
    }
    turns = {}
    for row in queued:
        turns[row.id] = rounds[row.author], served_at[row.author], row.id
        rounds[row.author] += 1
    ahead, line = Counter[GpuFamily](), []
    for row in sorted(queued, key=lambda row: turns[row.id]):
        rivals = ahead.total() if row.family is GpuFamily.AUTO else ahead[row.family] + ahead[GpuFamily.AUTO]
        line.append(Waiting(row.id, row.author, row.repository, row.family, rivals + 1, row.place, row.status_at))
        ahead[row.family] += 1
    return line


def runners_by_person(session: Session) -> Counter[str]:
    return Counter(session.scalars(select(Job.author).where(Job.state == State.RUNNING)))


def taken_slots(session: Session) -> set[str | None]:
    return set(session.scalars(select(Job.slot).where(Job.state == State.RUNNING)))
