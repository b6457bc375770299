"""What the bot does now and then: fetch the deliveries that it missed, reread settings, and delete what is old."""

import logging
import math
import shutil
import time
from itertools import takewhile

from sqlalchemy import delete, select, update

from liger_perf_bot.background import reaction_polling
from liger_perf_bot.context import Bot
from liger_perf_bot.github.app import DeliveryAttempt
from liger_perf_bot.github.errors import GITHUB_ERRORS, describe, is_lasting
from liger_perf_bot.inbox import deliveries, events
from liger_perf_bot.jobs import schedules, write_pace
from liger_perf_bot.store.tables import Delivery, Job, Stage, State, Upload, Write
from liger_perf_bot.store.timers import CLOCK_SKEW_SECONDS

log = logging.getLogger(__name__)

_CAUGHT_UP, _FIRST_START = "caught up", "first start"
# GitHub lists a delivery only some time after it, and clocks differ.
_OVERLAP_SECONDS = 600
_JOBS_A_TRANSACTION = 50
# However soon jobs are pruned, an archive or a log that is newer than this may be in use.
_IN_USE_SECONDS = 3600


class Maintenance:
    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._folder_pruned_at = 0.0
        self._last_look = math.inf
        self._owes_a_reading = False
        self._without_commands: set[str] = set()
        # What an App was sent before this database existed is not for it to act on.
        if not bot.timers.until(_FIRST_START):
            bot.timers.set(_FIRST_START, int(time.time()))

    def do_those_due(self) -> bool:
        bot, settings = self._bot, self._bot.settings
        self._follow_the_clock()
        if not bot.github.is_limited and bot.timers.take_turn("catching up", settings.catch_up_seconds):
            try:
                self.catch_up()
            except GITHUB_ERRORS as error:
                bot.github.learn_from(error)
                log.warning("Missed deliveries could not be fetched: %s", describe(error))
        self._reread_if_due()
        if bot.timers.take_turn("pruning", settings.prune_seconds):
            while not bot.stopping.is_set() and self._prune_some_jobs():
                pass
        if self._folder_pruned_at + settings.prune_seconds < time.time():
            self._folder_pruned_at = time.time()
            self._prune_folder()
        return False

    def catch_up(self) -> None:
        """GitHub never sends a failed delivery again by itself."""
        bot, began = self._bot, time.time()
        since = max(bot.timers.until(_CAUGHT_UP) - _OVERLAP_SECONDS, bot.timers.until(_FIRST_START))
        listed = takewhile(lambda attempt: attempt.at >= since, bot.github.delivery_attempts())
        recent = [attempt for attempt in listed if (attempt.event, attempt.action) in events.WORTH_FETCHING]
        arrived = {attempt.guid for attempt in recent if attempt.arrived}
        missed = {attempt.guid: attempt for attempt in reversed(recent) if attempt.guid not in arrived}
        self._without_commands &= set(missed)
        for guid, attempt in missed.items():
            if bot.stopping.is_set():
                return
            if guid not in self._without_commands:
                self._fetch(attempt)
        bot.timers.set(_CAUGHT_UP, began)

    def _reread_if_due(self) -> None:
        bot = self._bot
        # Set a round later, since it may have been the database that cut the reading short.
        if self._owes_a_reading:
            bot.timers.set(schedules.REREADING, time.time() + bot.settings.catch_up_seconds)
            self._owes_a_reading = False
        if not bot.github.is_limited and bot.timers.take_turn(schedules.REREADING, schedules.REREAD_SECONDS):
            self._owes_a_reading = True
            try:
                schedules.reread_all(bot)
                self._owes_a_reading = False
            except GITHUB_ERRORS as error:
                bot.github.learn_from(error)
                log.warning("The repositories' settings could not be read: %s", describe(error))

    def _follow_the_clock(self) -> None:
        """At the start, and once it has been put back: what was due by the old time must not wait for it again."""
        bot, now = self._bot, time.time()
        was_ahead, self._last_look = self._last_look > now + CLOCK_SKEW_SECONDS, now
        if not was_ahead:
            return
        write_pace.follow_the_clock(bot)
        bot.timers.shorten(reaction_polling.DUTY, bot.settings.worker_lease_seconds)
        for name in (_CAUGHT_UP, _FIRST_START):
            if bot.timers.left(name) > CLOCK_SKEW_SECONDS:
                bot.timers.set(name, int(now))
        ahead = now + CLOCK_SKEW_SECONDS
        with bot.store.engine.begin() as connection:
            for table in (Delivery, Write):
                connection.execute(
                    update(table)
                    .where(table.due_at > ahead, table.created_at > ahead)
                    .values(due_at=now, created_at=now)
                )
            at_work = Job.state.in_([State.RUNNING, State.PUBLISHING])
            connection.execute(update(Job).where(at_work, Job.due_at > ahead).values(due_at=now))
            connection.execute(update(Job).where(Job.due_at > 0, Job.poll_at > ahead).values(poll_at=now))

    def _fetch(self, attempt: DeliveryAttempt) -> None:
        bot, guid = self._bot, attempt.guid
        with bot.store.session() as session:
            if session.scalar(select(Delivery.id).where(Delivery.guid == guid)):
                return
        try:
            event = deliveries.event_of(attempt.event, bot.github.delivery_payload(attempt.id))
        except GITHUB_ERRORS as error:
            if not is_lasting(error):
                raise
            event = None
        if event and deliveries.keep(bot.store, [deliveries.row_for(guid, event)]):
            bot.metrics.deliveries.labels("fetched").inc()
            bot.new_deliveries.set()
        else:
            self._without_commands.add(guid)

    def _prune_some_jobs(self) -> bool:
        """A job's row stays, so `status` and `retry` work for good."""
        old = select(Job.id, Job.repository, Job.issue, Job.entered_at).where(Job.prune_at <= time.time())
        with self._bot.store.engine.begin() as connection:
            jobs = connection.execute(old.limit(_JOBS_A_TRANSACTION)).all()
            for job, repository, issue, ended_at in jobs:
                connection.execute(delete(Upload).where(Upload.job_id == job))
                connection.execute(update(Stage).where(Stage.job_id == job, Stage.report != "").values(report=""))
                sent = update(Write).where(Write.repository == repository, Write.issue == issue, Write.due_at.is_(None))
                connection.execute(sent.where(Write.created_at <= ended_at).values(payload={}))
                connection.execute(update(Job).where(Job.id == job).values(prune_at=None))
        return bool(jobs)

    def _prune_folder(self) -> None:
        settings = self._bot.settings
        oldest_kept = time.time() - max(settings.keep_seconds, _IN_USE_SECONDS)
        for path in (path for name in ("logs", "sources") for path in settings.data_folder.glob(f"{name}/*")):
            if path.exists() and path.stat().st_mtime < oldest_kept:
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
