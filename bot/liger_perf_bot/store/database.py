"""Opens the store, and hands out its rows under leases."""

import time
from pathlib import Path
from typing import Any, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, create_engine, event, select
from sqlalchemy.orm import Session, sessionmaker

from liger_perf_bot.store.tables import Job, Work
from liger_perf_workflows.record import Refusal

W = TypeVar("W", bound=Work)


class Store:
    def __init__(self, file: Path) -> None:
        self.engine = create_engine(URL.create("sqlite", database=str(file)), connect_args={"timeout": 30})
        event.listen(self.engine, "connect", _configure_sqlite)
        # Without autoflush nothing is written before the commit, so no lock is held while GitHub is called.
        self.session = sessionmaker(self.engine, autoflush=False, expire_on_commit=False)
        self._migrate()

    def due(self, table: type[Work]) -> list[int]:
        now = time.time()
        with self.session() as session:
            return sorted(session.scalars(select(table.id).where(table.due_at <= now, table.lease_until <= now)))

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with self.engine.begin() as connection:
            # SQLite's driver would run each CREATE TABLE on its own, and a crash would leave half a schema.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise Refusal(f"The database was made by a newer liger-perf ({error}).") from error


def claim(session: Session, table: type[W], row_id: int, lease_seconds: float) -> W | None:
    """Raises `StaleDataError` if another worker claims the row in the same moment."""
    row, now = session.get_one(table, row_id), time.time()
    if row.due_at is None or row.due_at > now or row.lease_until > now:
        return None
    row.lease_until = now + lease_seconds
    row.tries += 1
    session.commit()
    return row


def latest_job(session: Session, repository: str, issue: int) -> Job | None:
    in_thread = select(Job).where(Job.repository == repository, Job.issue == issue)
    return session.scalars(in_thread.order_by(Job.id.desc()).limit(1)).first()


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")
