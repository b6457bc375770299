"""Keeps the schedules' rows as each repository's settings have them, and says which are due."""

import time
from collections.abc import Callable

from sqlalchemy import bindparam, exists, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session
from sqlalchemy.orm.exc import StaleDataError

from liger_perf_bot.config import cron
from liger_perf_bot.config.repository import Policy
from liger_perf_bot.context import Bot
from liger_perf_bot.github.errors import GITHUB_ERRORS, is_lasting
from liger_perf_bot.inbox import renames
from liger_perf_bot.inbox.events import InRepository
from liger_perf_bot.page_access import visibility
from liger_perf_bot.store.base import NOW
from liger_perf_bot.store.tables import Job, Schedule, Write
from liger_perf_workflows.record import Refusal

# The timer of `reread_all`, which makes up for webhooks that were lost or aren't subscribed to.
REREADING, REREAD_SECONDS = "rereading settings", 3600

_BUSY = [
    exists().where(table.repository == Schedule.repository, table.issue == -Schedule.id, table.due_at > 0)
    for table in (Job, Write)
]
# Built once, since it is asked on every tick.
_DUE = (
    select(Schedule.id)
    .where(Schedule.next_at <= bindparam("calendar"), *(~each for each in _BUSY))
    .where(Schedule.due_at <= NOW, Schedule.lease_until <= NOW)
    .order_by(Schedule.next_at)
)


def due(bot: Bot) -> list[int]:
    """A check that is overdue waits for the last one and for its issues, and then runs once."""
    with bot.store.engine.connect() as connection:
        return list(connection.scalars(_DUE, {"calendar": bot.calendar()}))


def in_force(session: Session, place: InRepository) -> list[Schedule]:
    its = select(Schedule).where(Schedule.repository_id == place.repository_id, Schedule.due_at > 0)
    return list(session.scalars(its.order_by(Schedule.id)))


def follow(bot: Bot, session: Session, place: InRepository, read: Callable[[], Policy]) -> list[Schedule]:
    """Returns those that are in force. The rows are read first, so that older settings can't undo a newer change."""
    rows = session.scalars(select(Schedule).where(Schedule.repository_id == place.repository_id))
    known, listed = {(row.branch, row.family): row for row in rows}, []
    for (branch, family), entry in read().checks(place.default_branch).items():
        schedule = known.pop((branch, family), None) or Schedule(branch=branch, family=family)
        for name in InRepository.model_fields:
            setattr(schedule, name, getattr(place, name))
        # Otherwise it keeps its time, which may have passed while the bot was down.
        if schedule.due_at is None or schedule.crons != list(entry.cron):
            schedule.crons, schedule.next_at = list(entry.cron), cron.next_time(entry.cron, bot.calendar())
            schedule.due_at = time.time()
        session.add(schedule)
        listed.append(schedule)
    for dropped in known.values():
        dropped.due_at = None
    return listed


def reread(bot: Bot, session: Session, place: InRepository) -> None:
    """A mistake in the file leaves the schedules as they are. Their next check fails, and reports it."""
    try:
        if bot.serves(place.repository):
            follow(bot, session, place, lambda: bot.current_policy(place))
    except Refusal:
        return


def reread_all(bot: Bot) -> None:
    began, served = time.time(), list[int]()
    listing = list(bot.github.repositories())
    renames.follow(bot.store, bot.github, places := [InRepository.model_validate(each) for each in listing])
    for listed, place in zip(listing, places, strict=True):
        if bot.stopping.is_set():
            bot.timers.set(REREADING, 0)
            return
        served += [place.repository_id] * bot.serves(place.repository)
        # It decides whether the links in a check's issues are signed.
        visibility.note(bot, listed)
        try:
            with bot.store.session.begin() as session:
                reread(bot, session, place)
        except (StaleDataError, IntegrityError):
            bot.timers.set(REREADING, time.time() + bot.settings.catch_up_seconds)
        except GITHUB_ERRORS as error:
            if not is_lasting(error):
                raise
    lost = update(Schedule).where(Schedule.repository_id.not_in(served), Schedule.due_at < began)
    with bot.store.engine.begin() as connection:
        connection.execute(lost.values(due_at=None, version=Schedule.version + 1))
