"""Chooses which checkpoint to look at next, so that any number of them stays within a share of GitHub's limits."""

import time

from sqlalchemy import select

from liger_perf_bot.background import leased_task
from liger_perf_bot.context import Bot
from liger_perf_bot.jobs import checkpoints
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.store.tables import Job, State

DUTY = "polling"
# The newest checkpoints get every other poll, however many older ones wait.
FRESH = 10
# Older checkpoints wait while the polls that cost quota are ahead of this: 450 at once, then 500 an hour.
_QUOTA = "polling quota"
_SECONDS_A_PAID_CALL = 3600 / 500
_QUOTA_SECONDS = 450 * _SECONDS_A_PAID_CALL


class Poller:
    """One replica polls for all, because an ETag may hold only for the token that it came with."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._next_at = 0.0
        self._fresh_went_last = False

    def poll_next(self) -> bool:
        """True if it looked at a checkpoint."""
        bot = self._bot
        if bot.stopping.wait(max(self._next_at - time.monotonic(), 0)) or bot.github.is_limited:
            return False
        if not bot.timers.hold(DUTY, bot.settings.worker_lease_seconds) or (job := self._choose()) is None:
            return False
        self._next_at = time.monotonic() + 60 / bot.settings.polls_per_minute
        return leased_task.take_turn(bot, job, self._poll, early=True)

    def _poll(self, transaction: Transaction) -> None:
        cost = checkpoints.poll(transaction)
        if cost is None:
            self._next_at = 0.0
        elif cost:
            self._bot.timers.extend(_QUOTA, cost * _SECONDS_A_PAID_CALL)
            self._bot.new_steps.set()

    def _choose(self) -> int | None:
        waiting = select(Job.entered_at, Job.poll_at, Job.lease_until, Job.id).where(
            Job.state == State.AWAITING_APPROVAL
        )
        with self._bot.store.engine.connect() as connection:
            newest_first = sorted(map(tuple, connection.execute(waiting)), reverse=True)
        now = time.time()
        fresh, older = (
            min(((poll_at, job) for _, poll_at, leased, job in lane if max(poll_at, leased) <= now), default=None)
            for lane in (newest_first[:FRESH], newest_first[FRESH:])
        )
        if older and self._bot.timers.left(_QUOTA) > _QUOTA_SECONDS:
            older = None
        chosen = (older or fresh) if self._fresh_went_last else (fresh or older)
        self._fresh_went_last = chosen is fresh
        return int(chosen[1]) if chosen else None
