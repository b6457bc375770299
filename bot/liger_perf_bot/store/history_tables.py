"""What was measured on a branch. Unlike a workspace, it is never pruned. Times are GPU microseconds."""

from sqlalchemy import JSON, BigInteger, ForeignKey, Index, UniqueConstraint, text
from sqlalchemy.orm import Mapped, mapped_column

from liger_perf_bot.store.base import Base, Json

_PROFILED = text("forward_limit_us IS NOT NULL")


class Series(Base):
    """One provider of one kernel, at one shape, on one model of GPU."""

    __tablename__ = "history_series"
    __table_args__ = (UniqueConstraint("repository_id", "branch", "gpu", "kernel", "provider", "case_key", "model"),)

    # A name can pass to another repository.
    repository_id: Mapped[int] = mapped_column(BigInteger)
    branch: Mapped[str]
    gpu: Mapped[str]
    kernel: Mapped[str]
    provider: Mapped[str]
    # The sizes of all its tensors, since two cases may share a `shape`.
    case_key: Mapped[str]
    # Empty unless it is from a sweep over models.
    model: Mapped[str]
    shape: Mapped[str]


class Run(Base):
    """A finished stage whose figures were kept."""

    __tablename__ = "history_runs"
    __table_args__ = (UniqueConstraint("job_id", "stage"),)

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    stage: Mapped[str]
    commit: Mapped[str]
    toolchain: Mapped[str]


class Point(Base):
    """What one run measured of one series."""

    __tablename__ = "history_points"
    __table_args__ = (
        Index("ix_history_points_series", "series_id", "at", "id"),
        Index(
            "ix_history_points_profiled", "series_id", "at", "id", sqlite_where=_PROFILED, postgresql_where=_PROFILED
        ),
    )

    series_id: Mapped[int] = mapped_column(ForeignKey("history_series.id"))
    run_id: Mapped[int] = mapped_column(ForeignKey("history_runs.id"))
    # When the commit was the branch's head. A stage may run days later, after a checkpoint.
    at: Mapped[float]
    forward_us: Mapped[float]
    backward_us: Mapped[float]
    full_us: Mapped[float]
    peak_bytes: Mapped[int] = mapped_column(BigInteger)
    # By pass, the 20th and 80th percentiles, where the record has the samples.
    spread: Mapped[Json | None]
    # Only a profile knows these.
    forward_limit_us: Mapped[float | None]
    backward_limit_us: Mapped[float | None]
    # What bounds the kernel. Only on a profile's largest shape, by which kernels are ranked.
    bound: Mapped[str | None]


class StepPoint(Base):
    """A training step, as one run measured it. Its own times are by the clock."""

    __tablename__ = "history_steps"
    __table_args__ = (Index("ix_history_steps_place", "repository_id", "branch", "gpu", "at"),)

    run_id: Mapped[int] = mapped_column(ForeignKey("history_runs.id"))
    repository_id: Mapped[int] = mapped_column(BigInteger)
    branch: Mapped[str]
    gpu: Mapped[str]
    at: Mapped[float]
    model: Mapped[str]
    sizes: Mapped[str]
    # What asks for it again, after the command's name.
    words: Mapped[str]
    tokens: Mapped[int] = mapped_column(BigInteger)
    step_us: Mapped[float]
    gpu_us: Mapped[float]
    peak_bytes: Mapped[int] = mapped_column(BigInteger)
    # Without Liger. None where that doesn't fit.
    plain_us: Mapped[float | None]
    plain_peak_bytes: Mapped[int | None] = mapped_column(BigInteger)
    # Each op's kernel, GPU time, limit and time to gain.
    ops: Mapped[list[Json]] = mapped_column(JSON)


class Visibility(Base):
    """Whether anyone may read a repository's history and jobs, as GitHub last said."""

    __tablename__ = "visibilities"

    repository_id: Mapped[int] = mapped_column(BigInteger, unique=True)
    # None if GitHub has never said.
    private: Mapped[bool | None]
    asked_at: Mapped[float]
    answered_at: Mapped[float]
    # Whoever could read the repository then could also read the signed links in its comments.
    public_at: Mapped[float]
