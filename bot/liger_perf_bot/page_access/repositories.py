"""The repositories that have pages: those that are served and have had a job."""

from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from liger_perf_bot.config.settings import Settings
from liger_perf_bot.store.repositories import other_names
from liger_perf_bot.store.tables import Job


@dataclass(frozen=True)
class Repository:
    id: int
    name: str
    installation: int
    url: str
    default_branch: str
    # Links that were posted under these still lead to it.
    former_names: tuple[str, ...]


def known(session: Session, settings: Settings) -> dict[int, Repository]:
    """By GitHub's id, as its last job saw it. One whose name has passed to another is gone, until its next job."""
    last_jobs = select(func.max(Job.id)).group_by(Job.repository)
    query = select(Job.repository_id, Job.repository, Job.installation, Job.repository_url, Job.default_branch)
    rows = session.execute(query.where(Job.id.in_(last_jobs)).order_by(Job.id)).all()
    by_id = {row[0]: Repository(*row, tuple(other_names(session, row.repository))) for row in rows}
    served = (each for each in by_id.values() if any(map(settings.serves, (each.name, *each.former_names))))
    # The first schema kept no id, so nothing tells whose those jobs are.
    return {each.id: each for each in served if each.id}
