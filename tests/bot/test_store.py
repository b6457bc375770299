import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy.orm.exc import StaleDataError

from liger_perf_bot.store.database import Store, claim
from liger_perf_bot.store.tables import Base, Delivery
from liger_perf_workflows.record import Refusal


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "jobs.sqlite")
    with store.session.begin() as session:
        session.add(Delivery(id=1, guid="guid", digest="digest", event="ping", payload={}))
    return store


def test_the_migrations_make_the_tables(store):
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_work_survives_a_restart(store, tmp_path):
    assert Store(tmp_path / "jobs.sqlite").due(Delivery) == [1]


def test_a_newer_database_is_refused(store, tmp_path):
    with store.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Refusal, match="made by a newer liger-perf"):
        Store(tmp_path / "jobs.sqlite")


def test_an_expired_lease_is_taken_over_and_its_holder_cannot_commit(store):
    with store.session() as paused, store.session() as second, store.session() as third:
        delivery = claim(paused, Delivery, 1, lease_seconds=0)
        assert claim(second, Delivery, 1, lease_seconds=60)
        assert claim(third, Delivery, 1, lease_seconds=60) is None
        delivery.due_at = None
        with pytest.raises(StaleDataError):
            paused.commit()
