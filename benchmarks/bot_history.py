"""Writes a bot's past straight into its database: ended jobs, and checkpoints that wait."""

import itertools
import time
from functools import cache

from sqlalchemy import ColumnElement, Integer, Text, cast, insert, literal, literal_column, select

from liger_perf_bot.stand_in import MAINTAINER, Comment, State
from liger_perf_bot.stand_in.world.github import StandIn
from liger_perf_bot.stand_in.world.state import APP, INSTALLATION, REPOSITORY, REPOSITORY_ID
from liger_perf_bot.store.base import Base
from liger_perf_bot.store.database import Store
from liger_perf_bot.store.tables import Attempt, Checkpoint, Delivery, Job, Kind, Origin, Stage, Write
from liger_perf_workflows.request import GpuFamily

_THREAD = {"installation": INSTALLATION, "repository": REPOSITORY}
_SENT = {**_THREAD, "kind": Kind.COMMENT, "payload": {"body": "Sent " * 40}, "maybe_sent": True}
_JOB = {
    **_THREAD,
    "repository_id": REPOSITORY_ID,
    "repository_url": "http://127.0.0.1",
    "default_branch": "main",
    "base_branch": "main",
    "comment": 1,
    "author": MAINTAINER.login,
    "workflow": "optimize",
    "request_json": {"kernel": "geglu"},
    "policy_json": {},
    "origin": Origin.DEFAULT_BRANCH,
    "family": GpuFamily.AUTO,
    "fence": 1,
    "status_text": "",
    "status_at": 0.0,
}


def add_old_jobs(count: int, store: Store, github: StandIn) -> None:
    """To an empty database. Each has a delivery, three comments, a stage and an attempt, and all are one person's."""
    if not count:
        return
    first = select(literal_column("1", Integer).label("n")).cte(recursive=True)
    numbers = first.union_all(select(first.c.n + 1).where(first.c.n < count))
    n, name = numbers.c.n, cast(numbers.c.n, Text)
    done = {"issue": n, "due_at": None, "version": 1, "created_at": 0.0}
    ended = {"state": State.DONE, "entered_at": 0.0, "launched_at": n, "commit": github.git.head()}
    rows: list[tuple[type[Base], dict[str, object]]] = [
        *[(Write, _SENT | done)] * 3,
        (Job, _JOB | done | ended | {"key": name, "status_id": n}),
        (Stage, {"job_id": n, "position": 0, "name": "profile", "report": ""}),
        (Attempt, {"stage_id": n, "fence": 1, "name": name, "ticket_digest": name, "lease_until": 0.0, "closed": True}),
        (
            Delivery,
            done
            | {
                "guid": name,
                "digest": name,
                "event": "",
                "payload": {},
                "repository": REPOSITORY,
                "author": MAINTAINER.login,
            },
        ),
    ]
    with store.engine.begin() as connection:
        for table, values in rows:
            columns = (
                value if isinstance(value, ColumnElement) else literal(value, table.__table__.c[column].type)
                for column, value in values.items()
            )
            connection.execute(insert(table).from_select(list(values), select(*columns).order_by(n)))
        # PostgreSQL would have done so by itself over the years, and SQLite wouldn't.
        if store.is_shared:
            connection.exec_driver_sql("ANALYZE")
    github.numbers = itertools.count(count + 1)


def add_checkpoint(store: Store, github: StandIn, age: float) -> tuple[int, Comment]:
    comment = Comment(next(github.numbers), APP, "A table")
    github.comments[comment.id] = comment
    since, deadline = time.time() - age, time.time() + 86400
    write = Write(**_SENT, issue=comment.issue, github_id=comment.id)
    job = Job(**_JOB, issue=comment.issue, key=str(comment.id), commit=_head(github), status=write)
    job.state, job.entered_at, job.deadline, job.due_at = State.AWAITING_APPROVAL, since, deadline, deadline
    job.stages = [Stage(position=0, name="profile", report="", checkpoint=Checkpoint(comment=write, choices=[]))]
    with store.session.begin() as session:
        session.add(job)
        session.flush()
        write.due_at = None
    return job.id, comment


@cache
def _head(github: StandIn) -> str | None:
    return github.git.head()


def is_idle(store: Store) -> bool:
    waiting = (select(table.id).where(table.due_at > 0).limit(1) for table in (Delivery, Job, Write))
    with store.engine.connect() as connection:
        return all(connection.scalar(each) is None for each in waiting)
