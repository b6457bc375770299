"""The rows. Times are seconds since the epoch."""

from __future__ import annotations

import secrets
import time
from enum import StrEnum
from typing import Protocol

from sqlalchemy import (
    JSON,
    BigInteger,
    ForeignKey,
    Index,
    UniqueConstraint,
    text,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from liger_perf_bot.store.base import Base, Json, LeasedRow
from liger_perf_workflows.regressions.check_state import Watch
from liger_perf_workflows.request import GpuFamily, Request
from liger_perf_workflows.wire import Ending
from liger_perf_workflows.workflow import Approval

_UNENDED = text("due_at IS NOT NULL")


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    AWAITING_APPROVAL = "awaiting_approval"
    PUBLISHING = "publishing"
    DONE = "done"
    FAILED = "failed"
    REJECTED = "rejected"
    CANCELLED = "cancelled"
    EXPIRED = "expired"

    @property
    def ended(self) -> bool:
        return self not in (State.QUEUED, State.RUNNING, State.AWAITING_APPROVAL, State.PUBLISHING)


class Origin(StrEnum):
    """Whose code a job works on."""

    # Or a branch that the default one's settings name.
    DEFAULT_BRANCH = "default_branch"
    PULL_REQUEST = "pull_request"
    FORK = "fork"


class Trigger(StrEnum):
    """What started a job. Only one that a comment started has a status comment."""

    COMMENT = "comment"
    # A pull request's change, or the Re-run button of its check run.
    PULL_REQUEST = "pull_request"
    SCHEDULE = "schedule"


class Kind(StrEnum):
    COMMENT = "comment"
    REACTION = "reaction"
    EDIT = "edit"
    FILES = "files"
    PULL_REQUEST = "pull_request"
    DISPATCH = "dispatch"
    STOP_RUN = "stop_run"
    TIDY = "tidy"
    CHECK_RUN = "check_run"
    ISSUE = "issue"
    ISSUE_EDIT = "issue_edit"


class Installed(Protocol):
    @property
    def installation(self) -> int: ...
    @property
    def repository(self) -> str: ...


class InThread(Installed, Protocol):
    @property
    def issue(self) -> int: ...


class _ThreadColumns:
    installation: Mapped[int] = mapped_column(BigInteger)
    repository: Mapped[str]
    # Negative for a schedule's jobs and writes: they have no thread, but take turns as if they had one.
    issue: Mapped[int]


class Delivery(LeasedRow):
    __tablename__ = "deliveries"
    __table_args__ = (
        Index("ix_deliveries_thread", "repository", "issue", "due_at"),
        Index("ix_deliveries_author", "author", "created_at"),
    )

    guid: Mapped[str] = mapped_column(unique=True)
    # Names the comment. The signature doesn't cover the GUID, so a replay may come with another.
    digest: Mapped[str] = mapped_column(unique=True)
    event: Mapped[str]
    # Emptied once it has been handled.
    payload: Mapped[Json]
    repository: Mapped[str] = mapped_column(default="")
    issue: Mapped[int] = mapped_column(default=0)
    comment: Mapped[int] = mapped_column(BigInteger, default=0)
    author: Mapped[str] = mapped_column(default="")


class Write(_ThreadColumns, LeasedRow):
    """Something to be written to GitHub: the outbox."""

    __tablename__ = "outbox"
    __table_args__ = (Index("ix_outbox_thread", "repository", "issue", "due_at"),)

    kind: Mapped[Kind]
    marker: Mapped[str] = mapped_column(default=lambda: secrets.token_hex(12))
    payload: Mapped[Json]
    # Set before the first call leaves: from then on GitHub may have it, whatever the reply was.
    maybe_sent: Mapped[bool] = mapped_column(default=False)
    # The number of an issue or a pull request; otherwise the id.
    github_id: Mapped[int | None] = mapped_column(BigInteger)
    url: Mapped[str | None]
    failure: Mapped[str | None]


class Job(_ThreadColumns, LeasedRow):
    __tablename__ = "jobs"
    __table_args__ = (
        Index("ix_jobs_thread", "repository", "issue"),
        Index("ix_jobs_unended", "repository", "issue", unique=True, sqlite_where=_UNENDED, postgresql_where=_UNENDED),
        Index("ix_jobs_author", "author", "launched_at"),
    )

    # Names the job's branch and folder, and unlike `id` isn't used again by a fresh database.
    key: Mapped[str] = mapped_column(unique=True)
    repository_id: Mapped[int] = mapped_column(BigInteger)
    repository_url: Mapped[str]
    default_branch: Mapped[str]
    trigger: Mapped[Trigger] = mapped_column(default=Trigger.COMMENT)
    # The comment that started it, or 0.
    comment: Mapped[int] = mapped_column(BigInteger)
    author: Mapped[str]
    workflow: Mapped[str]
    request_json: Mapped[Json]
    # The repository's settings when it started.
    policy_json: Mapped[Json] = mapped_column(default=dict)
    origin: Mapped[Origin]
    base_branch: Mapped[str]
    commit: Mapped[str]
    state: Mapped[State] = mapped_column(index=True)
    entered_at: Mapped[float]
    deadline: Mapped[float | None]
    poll_at: Mapped[float] = mapped_column(default=0.0)
    prune_at: Mapped[float | None] = mapped_column(index=True)
    # The family asked for, and from the first launch on the one it got, since stages must agree.
    family: Mapped[GpuFamily]
    # Unique, so that two replicas can't give one GPU to two jobs.
    slot: Mapped[str | None] = mapped_column(index=True, unique=True)
    launched_at: Mapped[float | None]
    # Its place in the queue, as the thread was last told.
    place: Mapped[int | None]
    model_tokens: Mapped[int] = mapped_column(BigInteger, default=0)
    # Only the attempt with this fencing token may act.
    fence: Mapped[int]
    status_id: Mapped[int] = mapped_column(ForeignKey("outbox.id"))
    status_text: Mapped[str]
    status_at: Mapped[float]
    # The one that is being opened, or the last.
    pull_request_id: Mapped[int | None] = mapped_column(ForeignKey("outbox.id"))
    # For a revision: the job whose workspace it went on from, and the pull request that it adds a commit to.
    revised_job_id: Mapped[int | None]
    updated_pull: Mapped[Json | None]
    # These outlast pruning: why it was stopped, in Markdown, and the keys of a check's regressions.
    ending: Mapped[str | None]
    regressions: Mapped[list[str] | None] = mapped_column(JSON)

    status: Mapped[Write] = relationship(foreign_keys=status_id)
    pull_request: Mapped[Write | None] = relationship(foreign_keys=pull_request_id)
    opened: Mapped[list[OpenedPullRequest]] = relationship(back_populates="job", order_by="OpenedPullRequest.id")
    stages: Mapped[list[Stage]] = relationship(back_populates="job", order_by="Stage.position")
    verdict: Mapped[PullVerdict | None] = relationship(back_populates="job")

    @property
    def subject(self) -> str:
        return Request.model_validate(self.request_json).subject

    @property
    def stage(self) -> Stage:
        return self.stages[-1]

    @property
    def attempt(self) -> Attempt:
        return self.stage.attempts[-1]


class OpenedPullRequest(Base):
    __tablename__ = "opened_pull_requests"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    number: Mapped[int] = mapped_column(BigInteger, index=True)
    url: Mapped[str]
    part: Mapped[str] = mapped_column(default="")
    # As the bot wrote them, to tell people's edits by. Empty for one from before revision 0005.
    title: Mapped[str] = mapped_column(default="")
    body: Mapped[str] = mapped_column(default="")

    job: Mapped[Job] = relationship(back_populates="opened")


class Stage(Base):
    __tablename__ = "stages"
    __table_args__ = (UniqueConstraint("job_id", "position"),)

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    position: Mapped[int]
    name: Mapped[str]
    # What the checkpoint before this stage let through.
    approved_variant: Mapped[str | None]
    approved_digest: Mapped[str | None]
    # Its outcome's message, once it has one.
    report: Mapped[str | None]

    job: Mapped[Job] = relationship(back_populates="stages")
    attempts: Mapped[list[Attempt]] = relationship(back_populates="stage", order_by="Attempt.fence")
    checkpoint: Mapped[Checkpoint | None] = relationship()

    @property
    def approval(self) -> Approval | None:
        if self.approved_variant is None or self.approved_digest is None:
            return None
        return Approval(variant=self.approved_variant, digest=self.approved_digest)


class Attempt(Base):
    __tablename__ = "attempts"

    stage_id: Mapped[int] = mapped_column(ForeignKey("stages.id"), index=True)
    fence: Mapped[int]
    name: Mapped[str] = mapped_column(unique=True)
    # A launcher's ticket opens only the claim, where the runner trades it for a token of its own making.
    ticket_digest: Mapped[str] = mapped_column(unique=True)
    token_digest: Mapped[str | None] = mapped_column(unique=True)
    # The job has moved on, and the runner may do nothing more.
    closed: Mapped[bool] = mapped_column(default=False)
    # Ended by the bot's own shutdown, so it doesn't count against the stage.
    excused: Mapped[bool] = mapped_column(default=False)
    dispatch_id: Mapped[int | None] = mapped_column(ForeignKey("outbox.id"))
    started_at: Mapped[float] = mapped_column(default=time.time)
    lease_until: Mapped[float]
    claimed_at: Mapped[float | None]
    checked_at: Mapped[float] = mapped_column(default=time.time)
    progress: Mapped[Json | None]
    machine: Mapped[Json | None]
    ending: Mapped[Ending | None]
    cause: Mapped[str | None]
    # How the runner's process ended, from the replica that started it.
    death: Mapped[str | None]

    stage: Mapped[Stage] = relationship(back_populates="attempts")
    dispatch: Mapped[Write | None] = relationship()


class Checkpoint(Base):
    __tablename__ = "checkpoints"

    stage_id: Mapped[int] = mapped_column(ForeignKey("stages.id"), unique=True)
    comment_id: Mapped[int] = mapped_column(ForeignKey("outbox.id"))
    # In the order offered: each variant, its diff's digest, and whether a model wrote it.
    choices: Mapped[list[Json]] = mapped_column(JSON)
    etag: Mapped[str | None]
    # The reactions that didn't count, by id, with who gave each.
    ignored: Mapped[Json] = mapped_column(default=dict)
    approved_by: Mapped[str | None]
    # What an approval does, in Markdown.
    starts: Mapped[str | None]

    comment: Mapped[Write] = relationship()


class PullVerdict(_ThreadColumns, Base):
    """What `bench` says of one head of a pull request, in a check run and a comment."""

    __tablename__ = "pull_verdicts"
    __table_args__ = (Index("ix_pull_verdicts_thread", "repository", "issue"),)

    # None where no runner was needed.
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"), unique=True)
    head: Mapped[str]
    # The merge base that the head was held against.
    base: Mapped[str | None]
    name: Mapped[str]
    # As the check run shows them. There is no conclusion until the job has ended.
    conclusion: Mapped[str | None]
    title: Mapped[str] = mapped_column(default="")
    # The verdict's message. It is kept until a push makes it stale, however long that takes.
    body: Mapped[str | None]
    replaced_by: Mapped[str | None]
    check_run_id: Mapped[int] = mapped_column(ForeignKey("outbox.id"))
    comment_id: Mapped[int | None] = mapped_column(ForeignKey("outbox.id"))

    job: Mapped[Job | None] = relationship(back_populates="verdict")
    check_run: Mapped[Write] = relationship(foreign_keys=check_run_id)
    comment: Mapped[Write | None] = relationship(foreign_keys=comment_id)


class Schedule(LeasedRow):
    """The checks of one branch on one GPU family. It is kept, though never due, once the settings drop it."""

    __tablename__ = "schedules"
    __table_args__ = (UniqueConstraint("repository_id", "branch", "family"),)

    installation: Mapped[int] = mapped_column(BigInteger)
    repository: Mapped[str]
    repository_id: Mapped[int] = mapped_column(BigInteger)
    repository_url: Mapped[str]
    default_branch: Mapped[str]
    branch: Mapped[str]
    family: Mapped[GpuFamily]
    crons: Mapped[list[str]] = mapped_column(JSON)
    # By the bot's calendar. `due_at` only holds it back after a failed call.
    next_at: Mapped[float]
    watch_json: Mapped[Json] = mapped_column(default=dict)

    issues: Mapped[list[TrackedIssue]] = relationship(back_populates="schedule", order_by="TrackedIssue.id")

    @property
    def issue(self) -> int:
        return -self.id

    @property
    def watch(self) -> Watch:
        return Watch.model_validate(self.watch_json)


class TrackedIssue(Base):
    """An issue that a schedule's checks opened."""

    __tablename__ = "tracked_issues"
    __table_args__ = (UniqueConstraint("schedule_id", "key"),)

    schedule_id: Mapped[int] = mapped_column(ForeignKey("schedules.id"))
    # A regression's key, or the name of a trouble.
    key: Mapped[str]
    title: Mapped[str]
    body: Mapped[str]
    # What the check that found it said. Only that has the bisection.
    finding: Mapped[str]
    # As the bot left it. A person may have closed it since.
    is_open: Mapped[bool]
    opening_id: Mapped[int] = mapped_column(ForeignKey("outbox.id"))

    schedule: Mapped[Schedule] = relationship(back_populates="issues")
    opening: Mapped[Write] = relationship()


class Upload(Base):
    """A job's latest workspace. It is in the database so that replicas need no shared disk."""

    __tablename__ = "uploads"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), unique=True)
    deflated_tar: Mapped[bytes]


class Timer(Base):
    """A moment that all replicas share: the end of a duty, or of a wait."""

    __tablename__ = "timers"

    name: Mapped[str] = mapped_column(unique=True)
    until: Mapped[float]
    holder: Mapped[str | None]
