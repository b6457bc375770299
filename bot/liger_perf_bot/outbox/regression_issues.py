"""The issues of a schedule's checks: one for each key, opened once and then edited, closed or reopened."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from liger_perf_bot.github import issues
from liger_perf_bot.github.repo import Repo
from liger_perf_bot.messages import checks
from liger_perf_bot.outbox import writes
from liger_perf_bot.store.tables import InThread, Kind, Schedule, TrackedIssue, Write

# No regression has such a key.
FAILURE, OBSTACLES = "failure", "obstacles"
_LONGEST_TITLE = 256


def issue_of(session: Session, thread: InThread) -> TrackedIssue | None:
    its = (Schedule.repository == thread.repository) & (Write.github_id == thread.issue)
    return session.scalars(select(TrackedIssue).join(Schedule).join(Write).where(its)).first()


@dataclass(frozen=True)
class Tracker:
    """A check starts only once the last one's issues have been sent, so each has its number or has been refused."""

    session: Session
    schedule: Schedule

    def find(self, key: str) -> TrackedIssue | None:
        return next((each for each in self.schedule.issues if each.key == key), None)

    def report(self, key: str, title: str, body: str, if_reopened: str) -> TrackedIssue:
        if (issue := self.find(key)) is None:
            issue = TrackedIssue(key=key, title=title[:_LONGEST_TITLE], body=body, finding="", is_open=True)
            self.schedule.issues.append(issue)
        elif thread := self._thread(issue):
            if body != issue.body:
                writes.add(self.session, thread, Kind.ISSUE_EDIT, {"body": body})
            if not issue.is_open:
                self.reopen(issue, if_reopened)
        issue.body, issue.is_open = body, True
        self._see_opened(issue)
        return issue

    def report_failure(self, cause: str, log_url: str | None = None) -> None:
        body = checks.failure(cause, self.schedule, log_url)
        self.report(FAILURE, checks.failure_title(self.schedule), body, checks.trouble_again())

    def reopen(self, issue: TrackedIssue, why: str) -> None:
        self._move(issue, why, "open", "reopened")

    def close(self, key: str, why: str, reason: str = "completed") -> None:
        if (issue := self.find(key)) and issue.is_open:
            self._move(issue, why, "closed", reason)

    def catch_up_on_troubles(self, repo: Repo) -> None:
        """Each trouble has one issue for good, so it must not be left to one that a person has closed or deleted."""
        for issue in filter(None, map(self.find, (FAILURE, OBSTACLES))):
            fate = issues.fate(repo, issue.opening.github_id) if issue.opening.github_id else None
            if fate is issues.Fate.DELETED:
                issue.opening.github_id, issue.opening.failure = None, "deleted"
            if fate in (issues.Fate.DONE, issues.Fate.DELETED):
                issue.is_open = False

    def open_those_refused(self) -> None:
        """As when issues were turned off in the repository."""
        for issue in self.schedule.issues:
            if issue.is_open:
                self._see_opened(issue)

    def _see_opened(self, issue: TrackedIssue) -> None:
        if issue.opening is None or (issue.opening.failure and issue.opening.due_at is None):
            payload = {"title": issue.title, "body": issue.body}
            issue.opening = writes.add(self.session, self.schedule, Kind.ISSUE, payload)

    def _move(self, issue: TrackedIssue, why: str, state: str, reason: str) -> None:
        issue.is_open = state == "open"
        if thread := self._thread(issue):
            writes.comment(self.session, thread, why)
            writes.add(self.session, thread, Kind.ISSUE_EDIT, {"state": state, "state_reason": reason})

    def _thread(self, issue: TrackedIssue) -> writes.Thread | None:
        number = issue.opening.github_id
        return writes.Thread(self.schedule.installation, self.schedule.repository, number) if number else None
