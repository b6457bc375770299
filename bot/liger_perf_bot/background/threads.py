"""A replica's threads. Each has one kind of work, so that a slow call holds up only its own kind."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sqlalchemy import Select, select

from liger_perf_bot.background import leased_task, reaction_polling, sender, slots
from liger_perf_bot.background.maintenance import Maintenance
from liger_perf_bot.context import Bot
from liger_perf_bot.inbox.deliveries import due_deliveries
from liger_perf_bot.jobs import (
    attempts,
    checkpoints,
    publishing,
    scheduled_checks,
    schedules,
    write_pace,
)
from liger_perf_bot.jobs.events import dispatch
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.store.database import DATABASE_AWAY
from liger_perf_bot.store.tables import Delivery, Job, State

log = logging.getLogger(__name__)

_STEPS: dict[State, Callable[[Transaction], None]] = {
    State.QUEUED: attempts.wait_in_line,
    State.RUNNING: attempts.watch,
    State.AWAITING_APPROVAL: checkpoints.expire,
    State.PUBLISHING: publishing.await_pull_request,
}
_ROWS_A_ROUND = 50
_LAUNCHES_A_ROUND = 10
_TICKS_OF_PATIENCE = 4


class BackgroundThreads:
    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._delivery_begun_at = math.inf
        # A round returns True if there may be more to do at once.
        rounds = {
            "deliveries": (self._handle_deliveries, bot.new_deliveries),
            "comments": (self._overtake_a_slow_delivery, threading.Event()),
            "jobs": (self._advance_jobs, bot.new_steps),
            "outbox": (self._send_writes, bot.new_writes),
            "polls": (reaction_polling.Poller(bot).poll_next, threading.Event()),
            "schedules": (self._start_checks, threading.Event()),
            "chores": (Maintenance(bot).do_those_due, threading.Event()),
        }
        self._bells = [bell for _, bell in rounds.values()]
        self._threads = [
            threading.Thread(target=self._repeat, args=each, name=name, daemon=True) for name, each in rounds.items()
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    @property
    def stopped(self) -> list[str]:
        return [thread.name for thread in self._threads if not thread.is_alive()]

    def stop(self) -> None:
        """Finishes the rows in hand, so that no lease is left to run out."""
        self._bot.stopping.set()
        for bell in self._bells:
            bell.set()
        for thread in self._threads:
            thread.join()
        with suppress(*DATABASE_AWAY):
            slots.hand_back_runners(self._bot)
            self._bot.timers.let_go(reaction_polling.DUTY)

    def _repeat(self, do_round: Callable[[], bool], bell: threading.Event) -> None:
        bot = self._bot
        while not bot.stopping.is_set():
            bell.clear()
            try:
                if not do_round() and not bot.stopping.is_set():
                    bell.wait(bot.settings.tick_seconds)
            except DATABASE_AWAY as error:
                log.warning("The database failed: %s", str(error).partition("\n")[0])
                bot.metrics.failures.labels("database").inc()
                bot.reachable_since = time.time()
                bot.stopping.wait(bot.settings.backoff_seconds)
            except Exception:
                log.exception("A round of work failed")
                bot.metrics.failures.labels("internal").inc()
                bot.stopping.wait(bot.settings.backoff_seconds)

    def _handle_deliveries(self) -> bool:
        bot, handled = self._bot, False
        for row in self._first(due_deliveries()):
            if bot.stopping.is_set() or bot.github.is_limited:
                return False
            self._delivery_begun_at = time.monotonic()
            try:
                handled |= self._handle(row)
            finally:
                self._delivery_begun_at = math.inf
            # GitHub waits only 10 s for a webhook's answer, and a stored one can wait.
            if bot.inbox.is_crowded:
                bot.stopping.wait(bot.settings.tick_seconds)
        return handled

    def _overtake_a_slow_delivery(self) -> bool:
        """A `bench` may fetch and read two archives, which other threads' comments need not wait for."""
        bot = self._bot
        if time.monotonic() - self._delivery_begun_at < _TICKS_OF_PATIENCE * bot.settings.tick_seconds:
            return False
        if bot.github.is_limited or bot.inbox.is_crowded:
            return False
        return any(map(self._handle, self._first(due_deliveries().where(Delivery.comment > 0))))

    def _handle(self, delivery: int) -> bool:
        bot = self._bot
        handled = leased_task.DELIVERIES.work_on(bot, delivery, partial(dispatch.handle, bot))
        bot.new_steps.set()
        bot.new_writes.set()
        return handled

    def _advance_jobs(self) -> bool:
        bot, now = self._bot, time.time()
        slots.supervise(bot)
        for row in self._first(select(Job.id).where(Job.due_at <= now, Job.lease_until <= now).order_by(Job.due_at)):
            if bot.stopping.is_set():
                return False
            leased_task.take_turn(bot, row, lambda transaction: _STEPS[transaction.job.state](transaction))
        return all(not bot.stopping.is_set() and slots.launch_next(bot) for _ in range(_LAUNCHES_A_ROUND))

    def _start_checks(self) -> bool:
        bot = self._bot
        for row in schedules.due(bot):
            if not (bot.stopping.is_set() or bot.github.is_limited):
                leased_task.SCHEDULES.work_on(bot, row, partial(scheduled_checks.start, bot))
                bot.new_steps.set()
        return False

    def _send_writes(self) -> bool:
        bot, sent = self._bot, False
        for row in self._first(sender.due_writes()):
            if bot.stopping.is_set() or not write_pace.may_write(bot):
                return False
            sent |= leased_task.WRITES.work_on(bot, row, partial(sender.send, bot))
        return sent

    def _first(self, due: Select[int]) -> list[int]:
        with self._bot.store.engine.connect() as connection:
            return list(connection.scalars(due.limit(_ROWS_A_ROUND)))
