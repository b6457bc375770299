"""SQLite as the store. It has one writer at a time, so the bot's threads queue for that on a lock."""

import sqlite3
import threading
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event

_PATIENCE_SECONDS = 30


class _Connection(sqlite3.Connection):
    """SQLite's own wait sleeps up to 100 ms at a time, and a busy thread can keep the others out."""

    _held: "threading.Lock | None" = None

    def wait_for(self, transaction: threading.Lock) -> None:
        if self._held is None and transaction.acquire(timeout=_PATIENCE_SECONDS):
            self._held = transaction

    def commit(self) -> None:
        super().commit()
        self._pass_on()

    def rollback(self) -> None:
        try:
            super().rollback()
        finally:
            self._pass_on()

    def close(self) -> None:
        super().close()
        self._pass_on()

    def _pass_on(self) -> None:
        if transaction := self._held:
            self._held = None
            transaction.release()


def open_file(file: Path, **options: Any) -> Engine:
    arguments, transaction = {"timeout": _PATIENCE_SECONDS, "factory": _Connection}, threading.Lock()
    engine = create_engine(URL.create("sqlite", database=str(file)), connect_args=arguments, **options)

    @event.listens_for(engine, "connect")
    def configure(connection: _Connection, _: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")

    @event.listens_for(engine, "before_cursor_execute")
    def queue_up(_: object, cursor: Any, statement: str, *__: object) -> None:
        if statement.startswith(("INSERT", "UPDATE", "DELETE")):
            cursor.connection.wait_for(transaction)

    return engine
