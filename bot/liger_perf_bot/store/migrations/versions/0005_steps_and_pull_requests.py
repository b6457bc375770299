"""Training steps in the history, and several pull requests for a job."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "history_steps",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run_id", sa.Integer, sa.ForeignKey("history_runs.id"), nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("repository_id", "tokens", "peak_bytes")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("branch", "gpu", "model", "sizes", "words")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("at", "step_us", "gpu_us")),
        sa.Column("plain_us", sa.Double),
        sa.Column("plain_peak_bytes", sa.BigInteger),
        sa.Column("ops", sa.JSON, nullable=False),
        sa.Index("ix_history_steps_place", "repository_id", "branch", "gpu", "at"),
    )
    op.create_table(
        "opened_pull_requests",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("job_id", sa.Integer, sa.ForeignKey("jobs.id"), nullable=False, index=True),
        sa.Column("number", sa.BigInteger, nullable=False, index=True),
        sa.Column("url", sa.Text, nullable=False),
    )
    op.execute(
        "INSERT INTO opened_pull_requests (job_id, number, url) "
        "SELECT jobs.id, github_id, url FROM jobs JOIN outbox ON outbox.id = jobs.pull_request_id "
        "WHERE jobs.state = 'DONE' AND github_id IS NOT NULL AND url IS NOT NULL"
    )
