"""Training steps in the history; several pull requests for a job, and revisions of them; repositories by id."""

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
        *(sa.Column(name, sa.Text, nullable=False) for name in ("url", "part", "title", "body")),
    )
    op.execute(
        "INSERT INTO opened_pull_requests (job_id, number, url, part, title, body) "
        "SELECT jobs.id, github_id, url, '', '', '' FROM jobs JOIN outbox ON outbox.id = jobs.pull_request_id "
        "WHERE jobs.state = 'DONE' AND github_id IS NOT NULL AND url IS NOT NULL"
    )
    added = {"revised_job_id": sa.Integer, "updated_pull": sa.JSON, "ending": sa.Text, "regressions": sa.JSON}
    for name, kind in added.items():
        op.add_column("jobs", sa.Column(name, kind))
    op.add_column("pull_verdicts", sa.Column("base", sa.Text))
    op.execute('UPDATE pull_verdicts SET base = (SELECT "commit" FROM jobs WHERE jobs.id = job_id)')
    op.add_column("checkpoints", sa.Column("starts", sa.Text))
    op.create_table(
        "repositories",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("repository_id", sa.BigInteger, nullable=False, unique=True),
        sa.Column("installation", sa.BigInteger, nullable=False),
        sa.Column("repository", sa.Text, nullable=False, index=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("repository_url", "default_branch")),
        sa.Column("former_names", sa.JSON, nullable=False),
    )
    place = "repository_id, installation, repository, repository_url, default_branch"
    for table in ("jobs", "schedules"):
        op.execute(
            f"INSERT INTO repositories ({place}, former_names) SELECT {place}, '[]' FROM {table} "
            f"WHERE id IN (SELECT max(id) FROM {table} GROUP BY repository_id) "
            "AND repository_id NOT IN (SELECT repository_id FROM repositories)"
        )
