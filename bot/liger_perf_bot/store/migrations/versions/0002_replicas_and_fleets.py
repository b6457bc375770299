"""What replicas, fleets of runners and pull requests' heads need."""

import json
import zlib
from pathlib import Path

import sqlalchemy as sa
from alembic import context, op

revision = "0002"
down_revision = "0001"

_THIRTY_DAYS = 30 * 24 * 3600


def upgrade() -> None:
    for table in ("deliveries", "outbox", "jobs"):
        op.add_column(table, sa.Column("holder", sa.Text()))
    _deliveries()
    op.drop_index("ix_outbox_thread", "outbox")
    op.create_index("ix_outbox_thread", "outbox", ["repository", "issue", "due_at"])
    op.execute("UPDATE outbox SET kind = 'FILES' WHERE kind = 'PLOTS'")
    _jobs()
    _attempts()
    _uploads()
    op.create_table(
        "timers",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False, unique=True),
        sa.Column("until", sa.Double(), nullable=False),
        sa.Column("holder", sa.Text()),
    )


def _add(table: str, name: str, kind: type[sa.Text | sa.Integer | sa.Double[float] | sa.JSON], default: str) -> None:
    op.add_column(table, sa.Column(name, kind(), nullable=False, server_default=default))


def _deliveries() -> None:
    _add("deliveries", "repository", sa.Text, "")
    _add("deliveries", "issue", sa.Integer, "0")
    _add("deliveries", "comment", sa.BigInteger, "0")
    _add("deliveries", "author", sa.Text, "")
    op.create_index("ix_deliveries_thread", "deliveries", ["repository", "issue", "due_at"])
    op.create_index("ix_deliveries_author", "deliveries", ["author", "created_at"])


def _jobs() -> None:
    for name in ("repository_id", "comment", "model_tokens"):
        _add("jobs", name, sa.BigInteger, "0")
    for name in ("default_branch", "status_text"):
        _add("jobs", name, sa.Text, "")
    for name in ("entered_at", "poll_at"):
        _add("jobs", name, sa.Double, "0")
    _add("jobs", "policy_json", sa.JSON, "{}")
    for name, default in (("origin", "DEFAULT_BRANCH"), ("family", "AUTO")):
        op.add_column("jobs", sa.Column(name, sa.String(32), nullable=False, server_default=default))
    for name in ("prune_at", "launched_at"):
        op.add_column("jobs", sa.Column(name, sa.Double()))
    op.add_column("jobs", sa.Column("slot", sa.Text()))
    op.add_column("jobs", sa.Column("place", sa.Integer()))

    op.execute("UPDATE jobs SET default_branch = base_branch, entered_at = status_at")
    op.execute(f"UPDATE jobs SET prune_at = status_at + {_THIRTY_DAYS} WHERE due_at IS NULL")
    connection = op.get_bind()
    for job, request in connection.execute(sa.text("SELECT id, CAST(request_json AS TEXT) FROM jobs")).all():
        family = json.loads(request).get("gpu", "auto").upper()
        connection.execute(sa.text("UPDATE jobs SET family = :family WHERE id = :job"), {"family": family, "job": job})

    unended = sa.text("due_at IS NOT NULL")
    op.create_index(
        "ix_jobs_unended", "jobs", ["repository", "issue"], unique=True, sqlite_where=unended, postgresql_where=unended
    )
    op.create_index("ix_jobs_author", "jobs", ["author", "launched_at"])
    op.create_index("ix_jobs_prune_at", "jobs", ["prune_at"])
    op.create_index("ix_jobs_slot", "jobs", ["slot"], unique=True)


def _attempts() -> None:
    _add("attempts", "name", sa.Text, "")
    _add("attempts", "ticket_digest", sa.Text, "")
    _add("attempts", "checked_at", sa.Double, "0")
    # A runner from before this schema speaks an older protocol, so its attempt is over and isn't its fault.
    for name in ("closed", "excused"):
        op.add_column("attempts", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.true()))
    op.execute(
        "UPDATE attempts SET ticket_digest = token_digest, lease_until = 0, name = ("
        "SELECT jobs.key || '-' || attempts.fence FROM jobs JOIN stages ON stages.job_id = jobs.id "
        "WHERE stages.id = attempts.stage_id)"
    )
    with op.batch_alter_table("attempts") as attempts:
        attempts.drop_column("runner")
        attempts.alter_column("token_digest", existing_type=sa.Text(), nullable=True)
        attempts.add_column(sa.Column("dispatch_id", sa.Integer()))
        attempts.add_column(sa.Column("claimed_at", sa.Double()))
        attempts.add_column(sa.Column("death", sa.Text()))
        attempts.create_foreign_key("fk_attempts_dispatch_id", "outbox", ["dispatch_id"], ["id"])
        attempts.create_unique_constraint("uq_attempts_name", ["name"])
        attempts.create_unique_constraint("uq_attempts_ticket_digest", ["ticket_digest"])
    op.execute("UPDATE attempts SET death = 'the bot was upgraded' WHERE ending IS NULL")


def _uploads() -> None:
    uploads = op.create_table(
        "uploads",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("job_id", sa.Integer(), sa.ForeignKey("jobs.id"), nullable=False, unique=True),
        sa.Column("deflated_tar", sa.LargeBinary(), nullable=False),
    )
    # Workspaces were files in the data folder.
    folder: Path = context.config.attributes["data_folder"]
    for job, key in op.get_bind().execute(sa.text("SELECT id, key FROM jobs WHERE due_at IS NOT NULL")).all():
        if files := sorted((folder / "jobs" / key).glob("*.tar")):
            op.bulk_insert(uploads, [{"job_id": job, "deflated_tar": zlib.compress(files[-1].read_bytes(), 1)}])
