"""Each kernel's history, and who may read it."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    names = ("branch", "gpu", "kernel", "provider", "case_key", "model")
    op.create_table(
        "history_series",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("repository_id", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in (*names, "shape")),
        sa.UniqueConstraint("repository_id", *names),
    )
    op.create_table(
        "history_runs",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("job_id", sa.Integer(), sa.ForeignKey("jobs.id"), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("stage", "commit", "toolchain")),
        sa.UniqueConstraint("job_id", "stage"),
    )
    op.create_table(
        "history_points",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("series_id", sa.Integer(), sa.ForeignKey("history_series.id"), nullable=False),
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("history_runs.id"), nullable=False),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("at", "forward_us", "backward_us", "full_us")),
        sa.Column("peak_bytes", sa.BigInteger(), nullable=False),
        sa.Column("spread", sa.JSON()),
        sa.Column("forward_limit_us", sa.Double()),
        sa.Column("backward_limit_us", sa.Double()),
        sa.Column("bound", sa.Text()),
    )
    op.create_index("ix_history_points_series", "history_points", ["series_id", "at", "id"])
    profiled = sa.text("forward_limit_us IS NOT NULL")
    op.create_index(
        "ix_history_points_profiled",
        "history_points",
        ["series_id", "at", "id"],
        sqlite_where=profiled,
        postgresql_where=profiled,
    )
    op.create_table(
        "visibilities",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("repository_id", sa.BigInteger(), nullable=False, unique=True),
        sa.Column("private", sa.Boolean()),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("asked_at", "answered_at", "public_at")),
    )
