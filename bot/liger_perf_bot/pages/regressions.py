"""Which issue and commit a regression has. The rows that say so are never pruned."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from liger_perf_bot.history.reading import Place
from liger_perf_bot.store.tables import Job, Schedule, TrackedIssue


@dataclass(frozen=True)
class Found:
    kernel: str
    culprit: str
    # None while its issue isn't open yet.
    issue: int | None
    is_open: bool


def of_check(session: Session, job: Job) -> list[Found]:
    """Those that were open when it ended."""
    own = select(TrackedIssue).where(
        TrackedIssue.schedule_id == -job.issue, TrackedIssue.key.in_(job.regressions or [])
    )
    return _found(session.scalars(own))


def of_kernel(session: Session, place: Place, kernel: str) -> list[Found]:
    schedules = session.scalars(select(Schedule).filter_by(repository_id=place.repository_id, branch=place.branch))
    issues = (issue for each in schedules if each.watch.gpu == place.gpu for issue in each.issues)
    return _found(each for each in issues if each.key.startswith(f"{kernel}@"))


def _found(issues: Iterable[TrackedIssue]) -> list[Found]:
    named = ((each.key.partition("@"), each) for each in issues)
    return [Found(kernel, culprit, each.opening.github_id, each.is_open) for (kernel, _, culprit), each in named]
