"""Stores the deliveries that call for something, once each."""

import asyncio
import time
from collections.abc import Sequence
from functools import cache

from sqlalchemy import Select, exists, select, tuple_
from sqlalchemy.orm import aliased

from liger_perf_bot.inbox import events
from liger_perf_bot.inbox.events import Comment, Event
from liger_perf_bot.store.base import NOW, Json
from liger_perf_bot.store.database import Store
from liger_perf_bot.store.tables import Delivery

# So many deliveries in one commit are a burst.
_CROWD = 10


def event_of(name: str, payload: object) -> Event | None:
    """None for a delivery that calls for nothing."""
    event = events.read(name, payload)
    return event if event and event.matters else None


def row_for(guid: str, event: Event) -> Json:
    fields = event.model_dump()
    return {
        "guid": guid,
        "digest": event.digest or f"delivery {guid}",
        "event": events.name_of(event),
        "payload": fields,
        "repository": fields.get("repository", ""),
        "issue": fields.get("issue", 0),
        "comment": event.id if isinstance(event, Comment) else 0,
        "author": event.author if isinstance(event, Comment | events.Review | events.InlineComment) else "",
        "version": 1,
    }


def keep(store: Store, rows: Sequence[Json]) -> set[str]:
    """Returns the GUIDs of those that were new."""
    insert = store.insert(Delivery).on_conflict_do_nothing().returning(Delivery.guid)
    with store.engine.begin() as connection:
        # In one order, so that two replicas with the same deliveries can't deadlock.
        return set(connection.scalars(insert, sorted(rows, key=lambda row: row["digest"])))


@cache
def due_deliveries() -> Select[int]:
    """A thread's comments are handled in the order in which they were written, however they came."""
    earlier = aliased(Delivery)
    held_up = exists().where(
        earlier.repository == Delivery.repository,
        earlier.issue == Delivery.issue,
        earlier.due_at > 0,
        tuple_(earlier.comment, earlier.id) < tuple_(Delivery.comment, Delivery.id),
    )
    ready = select(Delivery.id).where(Delivery.due_at <= NOW, Delivery.lease_until <= NOW, ~held_up)
    return ready.order_by(Delivery.due_at)


class Inbox:
    """Deliveries that come while one is being stored share the next commit."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[tuple[Json, asyncio.Future[bool]]] = []
        self._flushing: asyncio.Task[None] | None = None
        self._crowded_at = 0.0

    @property
    def is_crowded(self) -> bool:
        return time.time() - self._crowded_at < 1

    async def add(self, row: Json) -> bool:
        """Returns once it is durable. False if it was there already."""
        stored = asyncio.get_running_loop().create_future()
        self._waiting.append((row, stored))
        if self._flushing is None or self._flushing.done():
            self._flushing = asyncio.create_task(self._flush())
        return bool(await asyncio.shield(stored))

    async def _flush(self) -> None:
        while batch := self._waiting:
            self._waiting = []
            if len(batch) >= _CROWD:
                self._crowded_at = time.time()
            try:
                new = await asyncio.to_thread(keep, self._store, [row for row, _ in batch])
            except Exception as error:
                for _, stored in batch:
                    stored.set_exception(error)
                continue
            for row, stored in batch:
                stored.set_result(row["guid"] in new)
                new.discard(row["guid"])
