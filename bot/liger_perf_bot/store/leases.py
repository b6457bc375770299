"""Hands out rows under leases. A thread that has lost its lease can neither commit nor call GitHub."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import update
from sqlalchemy.orm import Session

from liger_perf_bot.store.base import LeasedRow
from liger_perf_bot.store.database import Store

W = TypeVar("W", bound=LeasedRow)

# A call to GitHub starts with at least this share of the lease left, so that it ends within it.
_LEAST_SHARE_LEFT = 0.75


class LeaseLost(Exception):
    """Another thread has the row."""


class Busy(Exception):
    """The work needs another row, which a thread has for the moment."""


@dataclass
class Lease:
    store: Store
    table: type[LeasedRow]
    row_id: int
    holder: str
    seconds: float
    until: float

    def load(self, session: Session, table: type[W]) -> W:
        row = session.get(table, self.row_id, populate_existing=True)
        if row is None or row.holder != self.holder:
            raise LeaseLost
        return row

    def keep(self) -> None:
        now = time.time()
        if self.until - now < self.seconds * _LEAST_SHARE_LEFT:
            if not self._change(lease_until=now + self.seconds):
                raise LeaseLost
            self.until = now + self.seconds

    def give_back(self) -> None:
        self._change(lease_until=0.0, holder=None)

    def _change(self, **values: object) -> bool:
        mine = update(self.table).where(self.table.id == self.row_id, self.table.holder == self.holder)
        with self.store.engine.begin() as connection:
            return connection.execute(mine.values(values)).rowcount == 1


_held: ContextVar[tuple[Lease, ...]] = ContextVar("leases", default=())


@contextmanager
def leased(
    store: Store, table: type[LeasedRow], row_id: int, seconds: float, *, early: bool = False
) -> Iterator[Lease | None]:
    """None if the row is taken or finished, or isn't due and `early` is off. An error gives the lease back."""
    now = time.time()
    lease = Lease(store, table, row_id, secrets.token_hex(8), seconds, now + seconds)
    due = table.due_at.is_not(None) if early else table.due_at <= now
    free = update(table).where(table.id == row_id, table.lease_until <= now, due)
    with store.engine.begin() as connection:
        claim = free.values(holder=lease.holder, lease_until=lease.until, version=table.version + 1)
        claimed = connection.execute(claim).rowcount == 1
    if not claimed:
        yield None
        return
    before = _held.set((*_held.get(), lease))
    try:
        yield lease
    except BaseException:
        lease.give_back()
        raise
    finally:
        _held.reset(before)


def release(row: LeasedRow) -> None:
    """With the session's commit."""
    row.lease_until, row.holder = 0.0, None


def keep_held() -> None:
    """Raises `LeaseLost` unless this thread's leases will outlast a call to GitHub."""
    for lease in _held.get():
        lease.keep()
