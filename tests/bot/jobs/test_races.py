"""Work outside a lease that meets other work. Each test lets the rival in at the worst moment."""

import time

import pytest
from sqlalchemy import delete, event, select
from sqlalchemy.exc import OperationalError

from liger_perf_bot.github.repo import Repo
from liger_perf_bot.inbox import renames
from liger_perf_bot.inbox.events import InRepository
from liger_perf_bot.jobs import schedules
from liger_perf_bot.jobs.commits import source_cache
from liger_perf_bot.store.repositories import KnownRepository
from liger_perf_bot.store.tables import Schedule


def rows_of(bot, column):
    with bot.store.session() as session:
        return session.scalars(select(column)).all()


def only_place(stand_in):
    stand_in.thread().wait_until(lambda: rows_of(stand_in.bot, KnownRepository.id))
    return InRepository.model_validate(next(stand_in.bot.github.repositories()))


@pytest.mark.parametrize("told_as", ["stand-in/Liger-Kernel", "stand-in/Former"])
def test_a_first_delivery_may_come_while_the_repositories_are_listed(start, postgres, told_as):
    stand_in = start(database_url=postgres.new_database())
    bot, place = stand_in.bot, only_place(stand_in)
    with bot.store.engine.begin() as connection:
        connection.execute(delete(KnownRepository))
    deliveries = [place.model_copy(update={"repository": told_as})]

    @event.listens_for(bot.store.engine, "before_cursor_execute")
    def come_first(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO repositories") and deliveries:
            renames.present_place(bot.store, bot.github, deliveries.pop())

    renames.follow_all(bot.store, bot.github)
    assert (deliveries, rows_of(bot, KnownRepository.repository)) == ([], [place.repository])


@pytest.mark.parametrize("error", [OperationalError("UPDATE", None, Exception("deadlock")), KeyError()])
def test_a_reading_of_the_settings_that_fails_does_not_wait_for_the_next_hour(start, monkeypatch, error):
    errors, follow = [error], renames.follow

    def fail_once(*words):
        if errors:
            raise errors.pop()
        follow(*words)

    monkeypatch.setattr(renames, "follow", fail_once)
    stand_in = start(files={".github/liger-perf.yml": 'schedule: "0 3 * * *"'}, catch_up_seconds=0.2)
    stand_in.thread().wait_until(lambda: rows_of(stand_in.bot, Schedule.id))
    assert not errors
    assert stand_in.bot.timers.until(schedules.REREADING) > time.time() + schedules.REREAD_SECONDS / 2


def test_an_archive_that_a_runner_may_be_reading_is_not_replaced(stand_in, monkeypatch):
    bot, place, commit = stand_in.bot, only_place(stand_in), stand_in.github.git.head()
    tarball, served = Repo.tarball, []

    def overtaken(repo, commit):
        monkeypatch.setattr(Repo, "tarball", tarball)
        served.append(source_cache.archive_of(bot, place, commit).read_bytes())
        yield from tarball(repo, commit)
        yield b"\0"

    monkeypatch.setattr(Repo, "tarball", overtaken)
    assert [source_cache.archive_of(bot, place, commit).read_bytes()] == served
