import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy.orm.exc import StaleDataError

from liger_perf_bot.store.database import Store, revision_of, revisions
from liger_perf_bot.store.leases import LeaseLost, keep_held, leased
from liger_perf_bot.store.tables import Delivery
from liger_perf_bot.store.timers import Timers
from liger_perf_workflows.record import Refusal


@pytest.fixture
def store(tmp_path, database_url):
    store = Store(tmp_path, database_url)
    with store.session.begin() as session:
        session.add(Delivery(id=1, guid="guid", digest="digest", event="ping", payload={}))
    yield store
    store.engine.dispose()


def test_replicas_that_start_together_migrate_once(postgres, tmp_path):
    url = postgres.new_database()
    script = "import sys, pathlib, liger_perf_bot.store.database as d; d.Store(pathlib.Path(), sys.argv[1])"
    replicas = [subprocess.Popen([sys.executable, "-c", script, url], cwd=tmp_path) for _ in range(3)]
    assert [replica.wait() for replica in replicas] == [0, 0, 0]


@pytest.mark.parametrize(("revision", "advice"), [("9999", "Upgrade liger-perf"), ("0003", "commit 5010328")])
def test_a_database_that_is_too_new_or_too_old_is_refused(store, tmp_path, database_url, revision, advice):
    with store.engine.begin() as connection:
        connection.exec_driver_sql(f"UPDATE alembic_version SET version_num = '{revision}'")
    with pytest.raises(Refusal, match=advice):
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


def test_threads_open_their_own_stores_at_once(tmp_path_factory):
    with ThreadPoolExecutor(8) as pool:
        stores = list(pool.map(Store, [tmp_path_factory.mktemp("store") for _ in range(16)]))
    for store in stores:
        with store.engine.connect() as connection:
            assert revision_of(connection) == revisions()[0]
        store.engine.dispose()
