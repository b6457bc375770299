"""What `bench` on pull requests and the scheduled checks need."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("trigger", sa.String(32), nullable=False, server_default="COMMENT"))
    _pull_verdicts()
    _schedules()
    _tracked_issues()


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def _pull_verdicts() -> None:
    op.create_table(
        "pull_verdicts",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("installation", sa.BigInteger(), nullable=False),
        sa.Column("issue", sa.Integer(), nullable=False),
        sa.Column("job_id", sa.Integer(), sa.ForeignKey("jobs.id"), unique=True),
        *_texts("repository", "head", "name", "title"),
        *(sa.Column(name, sa.Text()) for name in ("conclusion", "body", "replaced_by")),
        sa.Column("check_run_id", sa.Integer(), sa.ForeignKey("outbox.id"), nullable=False),
        sa.Column("comment_id", sa.Integer(), sa.ForeignKey("outbox.id")),
    )
    op.create_index("ix_pull_verdicts_thread", "pull_verdicts", ["repository", "issue"])


def _schedules() -> None:
    op.create_table(
        "schedules",
        sa.Column("id", sa.Integer(), primary_key=True),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("installation", "repository_id")),
        *_texts("repository", "repository_url", "default_branch", "branch"),
        sa.Column("family", sa.String(32), nullable=False),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("crons", "watch_json")),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("next_at", "created_at", "lease_until")),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("tries", "version")),
        sa.Column("due_at", sa.Double(), index=True),
        sa.Column("holder", sa.Text()),
        sa.UniqueConstraint("repository_id", "branch", "family"),
    )


def _tracked_issues() -> None:
    op.create_table(
        "tracked_issues",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("schedule_id", sa.Integer(), sa.ForeignKey("schedules.id"), nullable=False),
        *_texts("key", "title", "body", "finding"),
        sa.Column("is_open", sa.Boolean(), nullable=False),
        sa.Column("opening_id", sa.Integer(), sa.ForeignKey("outbox.id"), nullable=False),
        sa.UniqueConstraint("schedule_id", "key"),
    )
