"""The database of commit 5010328. Its schemas are dumps of what that commit made."""

import time
import zlib

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from fixtures import ROOT
from liger_perf_bot.stand_in import MAINTAINER, Comment, State, Thread
from liger_perf_bot.stand_in.world.state import APP
from liger_perf_bot.store import database
from liger_perf_bot.store.base import Base
from liger_perf_workflows import archive

RELEASE = ROOT / "tests/compatibility/release_5010328"


def test_its_jobs_go_on(start, database_url, tmp_path, said):
    """It has a job that waits in thread 101, one that runs in 102, and an unread comment in 103."""
    (folder := tmp_path / "data").mkdir()
    (tmp_path / "work").mkdir()
    (tmp_path / "work/measure.started").touch()

    def make_old_database(github):
        for number, issue in ((1, 101), (2, 101), (3, 102)):
            github.comments[number] = Comment(issue, APP, "From before", id=number)
        github.comments[4] = Comment(103, MAINTAINER, "/liger-perf help", id=4)
        payload = github.webhook("created", github.comments[4]).body.decode()
        values = {"commit": github.git.head(), "soon": time.time() + 600, "payload": payload}
        values["upload"] = zlib.compress(archive.pack(tmp_path / "work"))
        engine = database.open_engine(folder, database_url, 60)
        with engine.begin() as connection:
            script = "".join((RELEASE / f"{name}.sql").read_text() for name in (engine.name, "rows"))
            for statement in script.split(";")[:-1]:
                connection.execute(text(statement), values)
        engine.dispose()

    stand_in = start(prepare=make_old_database, data_folder=folder, database_url=database_url)
    with stand_in.bot.store.engine.connect() as connection:
        # A change to the tables needs a migration.
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
    waiting, running, unread = (Thread(stand_in.github, stand_in.bot, number, 30) for number in (101, 102, 103))
    waiting.wait_for_checkpoint().react("-1")
    assert waiting.wait_for_end().state is State.REJECTED
    assert waiting.job.status.text.startswith("**`tune geglu`: rejected.**")
    assert running.wait_for_end().state is State.DONE
    said(running.last_answer)
    unread.settle()
    said(unread.last_answer)
