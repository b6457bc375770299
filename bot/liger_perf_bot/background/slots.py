"""Gives free slots to queued jobs, and keeps this replica's runners in step with the database."""

import time
from collections.abc import Collection
from functools import partial

from sqlalchemy import select, update

from liger_perf_bot.background import leased_task
from liger_perf_bot.context import Bot
from liger_perf_bot.jobs import attempts, write_pace
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.messages import failures
from liger_perf_bot.store import queue
from liger_perf_bot.store.tables import Attempt, Job, Stage, State
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import GpuFamily

# A long queue is told its places over several rounds, so that it doesn't hold up running jobs.
_MOST_PLACES_A_ROUND = 10


def launch_next(bot: Bot) -> bool:
    """Starts at most one runner, since that changes whose turn it is. True if it did."""
    with bot.store.session() as session:
        queued, busy = queue.in_order(session), queue.runners_by_person(session)
    full: set[tuple[str, GpuFamily]] = set()
    for waiting in queued:
        pool = waiting.repository, waiting.family
        if pool in full or busy[waiting.author] >= bot.settings.gpus_per_person:
            continue
        if not _may_leave_the_queue(bot, waiting.id):
            full.add(pool)
        elif leased_task.take_turn(bot, waiting.id, attempts.launch, early=True):
            return True
    outdated = [waiting for waiting in queued if _is_outdated(bot, waiting)]
    for waiting in outdated[:_MOST_PLACES_A_ROUND]:
        if write_pace.has_writes_to_spare(bot):
            leased_task.take_turn(bot, waiting.id, partial(_show_place, waiting.place), early=True)
    return False


def supervise(bot: Bot) -> None:
    """Any replica may close an attempt, but only the one that started its process can end that or see it die."""
    if processes := bot.launcher.processes():
        current = select(Attempt.name, Attempt.death).where(Attempt.name.in_(processes), ~Attempt.closed)
        with bot.store.session() as session:
            noted = dict(session.execute(current).all())
        for name, death in processes.items():
            if name not in noted:
                bot.launcher.stop(name)
            elif death and not noted[name]:
                _note_death(bot, [name], death, excused=False)


def hand_back_runners(bot: Bot) -> None:
    """At shutdown. Each job goes on from its last upload, with another replica or the next bot."""
    _note_death(bot, bot.launcher.close(), failures.bot_stopped(), excused=True)


def _note_death(bot: Bot, names: Collection[str], death: str, excused: bool) -> None:
    with bot.store.engine.begin() as connection:
        dead = update(Attempt).where(Attempt.name.in_(names), ~Attempt.closed).values(death=death, excused=excused)
        connection.execute(dead)
        jobs = connection.scalars(select(Stage.job_id).join(Attempt).where(Attempt.name.in_(names))).all()
    for job in jobs:
        attempts.wake(bot, job)


def _may_leave_the_queue(bot: Bot, job_id: int) -> bool:
    with bot.store.session() as session:
        try:
            return attempts.free_slot(bot, session, session.get_one(Job, job_id)) is not None
        except Refusal:
            return True


def _is_outdated(bot: Bot, waiting: queue.Waiting) -> bool:
    # The further back, the less often, so that one launch doesn't edit every thread.
    stale = waiting.shown_at + waiting.place * bot.settings.status_seconds < time.time()
    return waiting.shown_place is None or (waiting.shown_place != waiting.place and stale)


def _show_place(place: int, transaction: Transaction) -> None:
    if transaction.job.state is State.QUEUED:
        transaction.job.place = place
        transaction.show_status()
