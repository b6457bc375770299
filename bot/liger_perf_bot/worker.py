"""Claims due rows, one at a time, and does what each calls for."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy.orm import Session
from sqlalchemy.orm.exc import StaleDataError

from liger_perf_bot import messages, outbox
from liger_perf_bot.bot import Bot
from liger_perf_bot.github_app import GITHUB_ERRORS, describe, is_lasting, rate_limit_wait
from liger_perf_bot.handlers import attempts, checkpoints, comments, outcomes
from liger_perf_bot.handlers.turn import Turn
from liger_perf_bot.store.database import claim
from liger_perf_bot.store.tables import Delivery, Job, State, Work, Write
from liger_perf_workflows.record import Refusal

log = logging.getLogger(__name__)

W = TypeVar("W", bound=Work)

_STEPS: dict[State, Callable[[Turn], None]] = {
    State.QUEUED: attempts.launch,
    State.RUNNING: attempts.watch,
    State.AWAITING_APPROVAL: checkpoints.poll,
    State.PUBLISHING: outcomes.await_pull_request,
}
_LONGEST_BACKOFF_SECONDS = 300
# With the longest back-off, an outage of about eight hours.
_MOST_TRIES = 100


class Worker:
    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="worker", daemon=True)
        self._next_write_at = 0.0

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._bot.news.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._bot.news.clear()
            try:
                self._tick()
            except Exception:
                log.exception("The worker's round failed")
            self._bot.news.wait(self._bot.settings.tick_seconds)

    def _tick(self) -> None:
        store = self._bot.store
        for row_id in store.due(Delivery):
            self._work_on(Delivery, row_id, self._handle, self._drop_delivery)
        for row_id in store.due(Job):
            self._work_on(Job, row_id, self._advance, self._fail_job)
        for row_id in store.due(Write):
            with store.session() as session:
                ready = time.time() >= self._next_write_at and not outbox.must_wait(session, row_id)
            if ready:
                self._work_on(Write, row_id, self._send, self._drop_write)

    def _work_on(
        self, table: type[W], row_id: int, act: Callable[[Session, W], None], give_up: Callable[[Session, W, str], None]
    ) -> None:
        try:
            with self._bot.store.session() as session:
                row = claim(session, table, row_id, self._bot.settings.lease_seconds)
                if row is None:
                    return
                lease = row.lease_until
                try:
                    act(session, row)
                    row.tries = 0
                except StaleDataError:
                    raise
                except Exception as error:
                    session.rollback()
                    if row.lease_until != lease:
                        return
                    if cause := self._postpone_or_explain(row, error):
                        give_up(session, row, cause)
                row.lease_until = 0.0
                session.commit()
        except StaleDataError:
            log.info("Another worker took over row %d of %s", row_id, table.__tablename__)

    def _postpone_or_explain(self, row: Work, error: Exception) -> str | None:
        """Returns the cause if trying again won't help."""
        if isinstance(error, Refusal):
            return str(error)
        if not isinstance(error, GITHUB_ERRORS):
            log.error("Row %d of %s failed", row.id, row.__tablename__, exc_info=error)
            return messages.internal_error()
        log.warning("GitHub failed for row %d of %s: %s", row.id, row.__tablename__, describe(error))
        if is_lasting(error) or row.tries >= _MOST_TRIES:
            return messages.github_refused(describe(error))
        backoff = min(self._bot.settings.backoff_seconds * 2 ** (row.tries - 1), _LONGEST_BACKOFF_SECONDS)
        asked = rate_limit_wait(error)
        row.due_at = time.time() + (asked or backoff)
        if asked:
            self._next_write_at = row.due_at
        return None

    def _handle(self, session: Session, delivery: Delivery) -> None:
        comments.handle(self._bot, session, delivery)
        delivery.due_at = None

    def _drop_delivery(self, session: Session, delivery: Delivery, cause: str) -> None:
        comments.apologize(session, delivery, cause)
        delivery.due_at = None

    def _advance(self, session: Session, job: Job) -> None:
        _STEPS[job.state](Turn(self._bot, session, job))

    def _fail_job(self, session: Session, job: Job, cause: str) -> None:
        Turn(self._bot, session, job).fail(cause)

    def _send(self, session: Session, write: Write) -> None:
        self._next_write_at = time.time() + self._bot.settings.write_seconds
        outbox.send(session, self._bot.repo(write), write)

    def _drop_write(self, session: Session, write: Write, cause: str) -> None:
        write.failure, write.due_at = cause, None
