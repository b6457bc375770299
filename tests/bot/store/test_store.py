import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text
from sqlalchemy.orm.exc import StaleDataError

from liger_perf_bot.stand_in import MAINTAINER, Comment, State, Thread
from liger_perf_bot.stand_in.state import APP
from liger_perf_bot.store import database
from liger_perf_bot.store.base import Base
from liger_perf_bot.store.database import Store
from liger_perf_bot.store.leases import LeaseLost, keep_held, leased
from liger_perf_bot.store.tables import Delivery
from liger_perf_bot.store.timers import Timers
from liger_perf_workflows import archive
from liger_perf_workflows.record import Refusal

SAMPLES = Path(__file__).with_name("schemas")
EARLIER = [each.revision for each in ScriptDirectory.from_config(database.migrations()).walk_revisions()][1:]


@pytest.fixture
def store(tmp_path, database_url):
    store = Store(tmp_path, database_url)
    with store.session.begin() as session:
        session.add(Delivery(id=1, guid="guid", digest="digest", event="ping", payload={}))
    yield store
    store.engine.dispose()


def test_the_migrations_make_the_tables(store):
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_replicas_that_start_together_migrate_once(postgres, tmp_path):
    url = postgres.new_database()
    script = "import sys, pathlib, liger_perf_bot.store.database as d; d.Store(pathlib.Path(), sys.argv[1])"
    replicas = [subprocess.Popen([sys.executable, "-c", script, url], cwd=tmp_path) for _ in range(3)]
    assert [replica.wait() for replica in replicas] == [0, 0, 0]


def test_a_newer_database_is_refused(store, tmp_path, database_url):
    with store.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Refusal, match="made by a newer liger-perf"):
        Store(tmp_path, database_url)


def test_a_paused_worker_can_neither_commit_nor_call_github(store):
    with leased(store, Delivery, 1, seconds=0.01) as paused, store.session() as session:
        delivery = paused.load(session, Delivery)
        time.sleep(0.02)
        with ThreadPoolExecutor(4) as others:
            assert sum(others.map(lambda _: takes(store), range(4))) == 1
        with pytest.raises(LeaseLost):
            keep_held()
        delivery.due_at = None
        with pytest.raises(StaleDataError):
            session.commit()


def test_a_lease_that_nobody_took_is_renewed(store):
    with leased(store, Delivery, 1, seconds=0.01) as slow:
        time.sleep(0.02)
        slow.seconds = 60
        keep_held()
        assert not takes(store)


def takes(store):
    with leased(store, Delivery, 1, seconds=60) as lease:
        return lease is not None


def test_a_duty_has_one_holder_until_it_lets_go(store):
    first, second = Timers(store), Timers(store)
    assert [each.hold("duty", 60) for each in (first, second, first)] == [True, False, True]
    first.let_go("duty")
    assert [each.hold("duty", 60) for each in (second, first)] == [True, False]
    assert [each.take_turn("chore", 60) for each in (first, second, first)] == [True, False, False]


@pytest.mark.parametrize("revision", EARLIER)
def test_jobs_in_a_database_of_an_earlier_schema_go_on(start, revision, database_url, tmp_path):
    """Each sample has a job that waits in thread 101, one that runs in 102, and an unread comment in 103."""
    folder = tmp_path / "data"
    (tmp_path / "work").mkdir()
    (tmp_path / "work/measure.started").touch()
    (folder / "jobs/running").mkdir(parents=True)
    (folder / "jobs/running/000001.tar").write_bytes(archive.pack(tmp_path / "work"))

    def make_old_database(github):
        for number, issue in ((1, 101), (2, 101), (3, 102)):
            github.comments[number] = Comment(issue, APP, "From before", id=number)
        github.comments[4] = Comment(103, MAINTAINER, "/liger-perf help", id=4)
        payload = github.webhook("created", github.comments[4]).body.decode()
        values = {"commit": github.git.head(), "soon": time.time() + 600, "payload": payload}
        values["upload"] = zlib.compress(archive.pack(tmp_path / "work"))
        engine = database.open_engine(folder, database_url, 60)
        with engine.begin() as connection:
            database.migrate(connection, folder, revision)
            for statement in (SAMPLES / f"{revision}.sql").read_text().split(";")[:-1]:
                connection.execute(text(statement), values)
        engine.dispose()

    stand_in = start(prepare=make_old_database, data_folder=folder, database_url=database_url)
    waiting, running, unread = (Thread(stand_in.github, stand_in.bot, number, 30) for number in (101, 102, 103))
    waiting.wait_for_checkpoint().react("-1")
    assert waiting.wait_for_end().state is State.REJECTED
    assert waiting.job.status.text.startswith("**`tune geglu`: rejected.**")
    assert running.wait_for_end().state is State.DONE
    assert running.last_answer == "Measured geglu; resumed: True"
    unread.settle()
    assert unread.last_answer.startswith("Start a line with")
