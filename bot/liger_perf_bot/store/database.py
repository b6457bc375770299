"""Opens the store, on SQLite or on PostgreSQL."""

import shutil
import threading
from functools import partial
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, Engine, create_engine, event, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import Session, sessionmaker

from liger_perf_bot.store import history_tables  # noqa: F401
from liger_perf_bot.store.base import Base
from liger_perf_bot.store.sqlite import open_file
from liger_perf_bot.store.tables import Job
from liger_perf_workflows.record import Refusal

DATABASE_AWAY = (OperationalError, InterfaceError, InternalError, PoolTimeout)
# A workspace and a source archive take about this much.
_LEAST_FREE_BYTES = 64 * 2**20
_MIGRATION_LOCK = 0x11_6E_12
# Alembic keeps the migration under way in its modules' globals.
_IN_ALEMBIC = threading.Lock()


class OtherSchema(Refusal):
    def __init__(self, finding: str, fix: str) -> None:
        super().__init__(f"The database can't be opened: {finding}. {fix}")
        self.finding, self.fix = finding, fix


class Store:
    def __init__(self, data_folder: Path, url: str | None = None, patience_seconds: float = 60) -> None:
        """With no URL it is a SQLite file in the data folder."""
        self.engine = open_engine(data_folder, url, patience_seconds)
        self.is_shared = self.engine.dialect.name == "postgresql"
        # Without autoflush nothing is written before the commit, so no lock is held while GitHub is called.
        self.session = sessionmaker(self.engine, autoflush=False, expire_on_commit=False)
        try:
            with self.engine.begin() as connection:
                migrate(connection)
        except DBAPIError as error:
            raise Refusal(f"The database can't be opened: {cause_of(error)}") from None

    def insert(self, table: type[Base]) -> postgresql.Insert | sqlite.Insert:
        """One that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return postgresql.insert(table) if self.is_shared else sqlite.insert(table)


def open_engine(data_folder: Path, url: str | None, patience_seconds: float) -> Engine:
    # A statement's parameters would put comments and digests into the log.
    options: dict[str, Any] = {"hide_parameters": True, "pool_size": 10, "max_overflow": 10}
    if url is None:
        return open_file(data_folder / "jobs.sqlite", **options)
    try:
        address = make_url(url)
    except (ArgumentError, ValueError):
        address = None
    if address is None or address.get_backend_name() not in ("postgres", "postgresql"):
        raise Refusal(
            "The database's URL must look like postgresql://USER:PASSWORD@HOST/NAME. Leave it out for SQLite."
        )
    address = address.set(drivername="postgresql+psycopg")
    engine = create_engine(address, pool_pre_ping=True, connect_args={"connect_timeout": 10}, **options)
    event.listen(engine, "connect", partial(_configure_postgresql, patience_seconds))
    return engine


def migrations() -> Config:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


def migrate(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        # SQLite's driver would run each CREATE TABLE on its own, and a crash would leave half a schema.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        # Replicas start together.
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
    config = migrations()
    config.attributes["connection"] = connection
    with _IN_ALEMBIC:
        if revision_of(connection):
            command.upgrade(config, "head")
        else:
            Base.metadata.create_all(connection)
            command.stamp(config, "head")


def revisions() -> list[str]:
    """Newest first."""
    return [each.revision for each in ScriptDirectory.from_config(migrations()).walk_revisions()]


def revision_of(connection: Connection) -> str | None:
    """None for an empty database. It refuses one that can't be opened."""
    known = revisions()
    if (revision := MigrationContext.configure(connection).get_current_revision()) is None or revision in known:
        return revision
    if revision < known[-1]:
        raise OtherSchema(f"its schema {revision} is too old", "Start commit 5010328 of liger-perf on it once.")
    raise OtherSchema(f"its schema {revision} was made by a newer liger-perf", "Upgrade liger-perf.")


def is_nearly_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < _LEAST_FREE_BYTES


def cause_of(error: DBAPIError) -> str:
    return str(error.orig).partition("\n")[0]


def latest_job(session: Session, repository: str, issue: int) -> Job | None:
    # Sorted here, since for ORDER BY id LIMIT 1 a planner may walk all jobs.
    ids = session.scalars(select(Job.id).where(Job.repository == repository, Job.issue == issue)).all()
    return session.get(Job, max(ids)) if ids else None


def _configure_postgresql(patience_seconds: float, connection: Any, _: object) -> None:
    # A replica that is paused in the middle of a commit must not keep its row locks.
    milliseconds = int(patience_seconds * 1000)
    connection.execute(f"SET idle_in_transaction_session_timeout = {milliseconds}")
    connection.execute(f"SET lock_timeout = {milliseconds}")
    connection.commit()
