"""Duties and paces that all replicas share."""

import secrets
import time

from sqlalchemy import ColumnElement, case, select, update

from liger_perf_bot.store.database import Store
from liger_perf_bot.store.tables import Timer

# Between replicas. A moment that is further ahead than it could be was set before the clock was put back.
CLOCK_SKEW_SECONDS = 30


class Timers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._replica = secrets.token_hex(8)

    def until(self, name: str) -> float:
        with self._store.engine.connect() as connection:
            return connection.scalar(select(Timer.until).where(Timer.name == name)) or 0.0

    def left(self, name: str) -> float:
        return max(self.until(name) - time.time(), 0.0)

    def shorten(self, name: str, most_seconds: float) -> None:
        """For one that was set before the clock was put back."""
        if self.left(name) > most_seconds + CLOCK_SKEW_SECONDS:
            self.set(name, 0)

    def set(self, name: str, until: float) -> None:
        self._write(name, until, until)

    def extend(self, name: str, seconds: float) -> None:
        """From its end, or from now if it has run out."""
        now = time.time()
        if seconds:
            self._write(name, now + seconds, case((Timer.until > now, Timer.until), else_=now) + seconds)

    def take_turn(self, name: str, seconds: float) -> bool:
        """True for one replica, once in that many seconds."""
        now = time.time()
        is_over = (Timer.until <= now) | (Timer.until > now + seconds + CLOCK_SKEW_SECONDS)
        is_running = now < self.until(name) <= now + seconds + CLOCK_SKEW_SECONDS
        return not is_running and self._write(name, now + seconds, now + seconds, is_over)

    def hold(self, name: str, seconds: float) -> bool:
        """True for one replica, for as long as it keeps asking."""
        now = time.time()
        with self._store.engine.connect() as connection:
            found = connection.execute(select(Timer.holder, Timer.until).where(Timer.name == name)).first()
        holder, until = found or (None, 0.0)
        if until - now > (seconds / 2 if holder == self._replica else 0):
            return bool(holder == self._replica)
        return self._write(name, now + seconds, now + seconds, (Timer.until <= now) | (Timer.holder == self._replica))

    def let_go(self, name: str) -> None:
        with self._store.engine.begin() as connection:
            connection.execute(update(Timer).where(Timer.name == name, Timer.holder == self._replica).values(until=0))

    def _write(self, name: str, first: float, later: object, condition: ColumnElement[bool] | None = None) -> bool:
        insert = self._store.insert(Timer).values(name=name, until=first, holder=self._replica)
        change = {"until": later, "holder": self._replica}
        upsert = insert.on_conflict_do_update(index_elements=["name"], set_=change, where=condition)
        with self._store.engine.begin() as connection:
            return connection.execute(upsert.returning(Timer.id)).first() is not None
