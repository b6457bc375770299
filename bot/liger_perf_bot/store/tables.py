"""The rows. Times are seconds since the epoch."""

from __future__ import annotations

import secrets
import time
from enum import StrEnum
from typing import Any, ClassVar, Protocol

from sqlalchemy import JSON, BigInteger, Double, Enum, ForeignKey, Index, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, declared_attr, mapped_column, relationship

from liger_perf_workflows.request import Request
from liger_perf_workflows.wire import Ending
from liger_perf_workflows.workflow import Approval

Json = dict[str, Any]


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


class Kind(StrEnum):
    COMMENT = "comment"
    REACTION = "reaction"
    PLOTS = "plots"
    PULL_REQUEST = "pull_request"


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: Text,
        float: Double,
        Json: JSON,
        StrEnum: Enum(StrEnum, native_enum=False, length=32),
    }

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class Work(Base):
    """A row that workers claim. Its version makes the commit of a worker that lost its lease fail."""

    __abstract__ = True

    created_at: Mapped[float] = mapped_column(default=time.time)
    # None once nothing is left to do.
    due_at: Mapped[float | None] = mapped_column(index=True, default=time.time)
    lease_until: Mapped[float] = mapped_column(default=0.0)
    # Claims since the last one that went well.
    tries: Mapped[int] = mapped_column(default=0)
    version: Mapped[int] = mapped_column()

    @declared_attr.directive
    def __mapper_args__(cls) -> Json:
        return {"version_id_col": cls.version}


class InThread(Protocol):
    @property
    def installation(self) -> int: ...
    @property
    def repository(self) -> str: ...
    @property
    def issue(self) -> int: ...


class _ThreadColumns:
    installation: Mapped[int] = mapped_column(BigInteger)
    repository: Mapped[str]
    issue: Mapped[int]


class Delivery(Work):
    __tablename__ = "deliveries"

    guid: Mapped[str] = mapped_column(unique=True)
    # The signature doesn't cover the GUID, so a replay is known by its body.
    digest: Mapped[str] = mapped_column(unique=True)
    event: Mapped[str]
    payload: Mapped[Json]


class Write(_ThreadColumns, Work):
    """Something to be written to GitHub: the outbox."""

    __tablename__ = "outbox"
    __table_args__ = (Index("ix_outbox_thread", "repository", "issue"),)

    kind: Mapped[Kind]
    marker: Mapped[str] = mapped_column(default=lambda: secrets.token_hex(12))
    payload: Mapped[Json]
    # Set before the first call leaves: from then on GitHub may have it, whatever the reply was.
    maybe_sent: Mapped[bool] = mapped_column(default=False)
    # A comment's id, or a pull request's number.
    github_id: Mapped[int | None] = mapped_column(BigInteger)
    url: Mapped[str | None]
    failure: Mapped[str | None]


class Job(_ThreadColumns, Work):
    __tablename__ = "jobs"
    __table_args__ = (Index("ix_jobs_thread", "repository", "issue"),)

    # Names the job's branch and folder, and unlike `id` isn't used again by a fresh database.
    key: Mapped[str] = mapped_column(unique=True)
    repository_url: Mapped[str]
    author: Mapped[str]
    workflow: Mapped[str]
    request_json: Mapped[Json]
    base_branch: Mapped[str]
    commit: Mapped[str]
    state: Mapped[State] = mapped_column(index=True)
    deadline: Mapped[float | None]
    # Only the attempt with this fencing token may act.
    fence: Mapped[int]
    status_id: Mapped[int] = mapped_column(ForeignKey("outbox.id"))
    status_at: Mapped[float]
    pull_request_id: Mapped[int | None] = mapped_column(ForeignKey("outbox.id"))

    status: Mapped[Write] = relationship(foreign_keys=status_id)
    pull_request: Mapped[Write | None] = relationship(foreign_keys=pull_request_id)
    stages: Mapped[list[Stage]] = relationship(back_populates="job", order_by="Stage.position")

    @property
    def request(self) -> Request:
        return Request.model_validate(self.request_json)

    @property
    def stage(self) -> Stage:
        return self.stages[-1]

    @property
    def launch_name(self) -> str:
        return f"{self.key}-{self.fence}"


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
    token_digest: Mapped[str] = mapped_column(unique=True)
    started_at: Mapped[float] = mapped_column(default=time.time)
    lease_until: Mapped[float]
    runner: Mapped[str | None]
    progress: Mapped[Json | None]
    machine: Mapped[Json | None]
    ending: Mapped[Ending | None]
    cause: Mapped[str | None]

    stage: Mapped[Stage] = relationship(back_populates="attempts")


class Checkpoint(Base):
    __tablename__ = "checkpoints"

    stage_id: Mapped[int] = mapped_column(ForeignKey("stages.id"), unique=True)
    comment_id: Mapped[int] = mapped_column(ForeignKey("outbox.id"))
    # By variant, in the order offered: its patch and digest.
    choices: Mapped[list[Json]] = mapped_column(JSON)
    etag: Mapped[str | None]
    # The reactions that didn't count, by id, with who gave each.
    ignored: Mapped[Json] = mapped_column(default=dict)
    approved_by: Mapped[str | None]

    comment: Mapped[Write] = relationship()
