"""Does one piece of work on one row under its lease, and decides what a failure calls for."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session
from sqlalchemy.orm.exc import StaleDataError

from liger_perf_bot.background import sender
from liger_perf_bot.context import Bot
from liger_perf_bot.github.errors import GITHUB_ERRORS, Moved, describe, is_lasting, may_pass, rate_limit_wait
from liger_perf_bot.jobs import scheduled_checks, schedules
from liger_perf_bot.jobs.events import dispatch
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.messages import failures
from liger_perf_bot.store.base import LeasedRow
from liger_perf_bot.store.database import DATABASE_AWAY
from liger_perf_bot.store.leases import Busy, Lease, LeaseLost, leased, release
from liger_perf_bot.store.tables import Delivery, Job, Schedule, State, Write
from liger_perf_workflows.record import Refusal

log = logging.getLogger(__name__)

W = TypeVar("W", bound=LeasedRow)

_LONGEST_BACKOFF_SECONDS = 300
# With the longest back-off, an outage of three days. That is how long GitHub keeps deliveries.
_MOST_TRIES = 870


@dataclass(frozen=True)
class Rows(Generic[W]):
    table: type[W]
    give_up: Callable[[Bot, Session, W, str], None]

    def work_on(self, bot: Bot, row_id: int, act: Callable[[Session, W], None], *, early: bool = False) -> bool:
        """True if the work was done."""
        try:
            with leased(bot.store, self.table, row_id, bot.settings.worker_lease_seconds, early=early) as lease:
                return lease is not None and self._try(bot, lease, act)
        except (LeaseLost, StaleDataError):
            log.info("Another thread took over", extra={"table": self.table.__tablename__, "row": row_id})
            bot.metrics.failures.labels("lease_lost").inc()
            if self.table is Write:
                with bot.store.session.begin() as session:
                    sender.tidy_after(bot, session, session.get_one(Write, row_id))
            return False

    def _try(self, bot: Bot, lease: Lease, act: Callable[[Session, W], None]) -> bool:
        try:
            with bot.store.session() as session:
                row = lease.load(session, self.table)
                act(session, row)
                row.tries = 0
                release(row)
                session.commit()
            return True
        except (LeaseLost, *DATABASE_AWAY):
            raise
        except Exception as error:
            with bot.store.session() as session:
                row = lease.load(session, self.table)
                if row.due_at is not None and (cause := _postpone_or_explain(bot, row, error)):
                    self.give_up(bot, session, row, cause)
                release(row)
                session.commit()
            return False


def _postpone_or_explain(bot: Bot, row: LeasedRow, error: Exception) -> str | None:
    """Returns the cause if trying again won't help."""
    where = {"table": row.__tablename__, "row": row.id}
    if isinstance(error, Refusal):
        return str(error)
    # Another replica got there first: to a slot, a thread's job or a related row.
    if isinstance(error, Busy | StaleDataError | IntegrityError):
        _postpone(row, bot.settings.tick_seconds)
        return None
    if not isinstance(error, GITHUB_ERRORS):
        log.error("A piece of work failed", exc_info=error, extra=where)
        bot.metrics.failures.labels("internal").inc()
        return failures.internal_error()
    log.warning("A call to GitHub failed: %s", describe(error), extra=where)
    bot.github.learn_from(error)
    if isinstance(error, Moved):
        bot.timers.set(schedules.REREADING, 0)
    asked = rate_limit_wait(error)
    bot.metrics.failures.labels("rate_limit" if asked else "github").inc()
    if (is_lasting(error) and not may_pass(error, row.tries)) or row.tries >= _MOST_TRIES:
        return failures.github_refused(describe(error))
    _postpone(row, asked or min(bot.settings.backoff_seconds * 2 ** min(row.tries, 20), _LONGEST_BACKOFF_SECONDS))
    row.tries += not asked
    return None


def _postpone(row: LeasedRow, seconds: float) -> None:
    if isinstance(row, Job) and row.state is State.AWAITING_APPROVAL:
        row.poll_at = time.time() + seconds
    else:
        row.due_at = time.time() + seconds


def _drop_write(bot: Bot, session: Session, write: Write, cause: str) -> None:
    write.failure, write.due_at = cause, None


DELIVERIES = Rows(Delivery, lambda _, session, delivery, cause: dispatch.apologize(session, delivery, cause))
JOBS = Rows(Job, lambda bot, session, job, cause: Transaction(bot, session, job).fail(cause))
WRITES = Rows(Write, _drop_write)
SCHEDULES = Rows(Schedule, scheduled_checks.fail_to_start)


def take_turn(bot: Bot, job_id: int, step: Callable[[Transaction], None], *, early: bool = False) -> bool:
    done = JOBS.work_on(bot, job_id, lambda session, job: step(Transaction(bot, session, job)), early=early)
    bot.new_writes.set()
    return done
