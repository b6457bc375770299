"""Stores the deliveries that may hold a command, once each."""

import asyncio
import time
from collections.abc import Sequence

from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError
from sqlalchemy import Select, exists, select, tuple_
from sqlalchemy.orm import aliased

from liger_perf_bot.commands import is_addressed
from liger_perf_bot.github_api.repo import is_bot
from liger_perf_bot.store.base import Json
from liger_perf_bot.store.database import Store
from liger_perf_bot.store.tables import Delivery

EVENT = "issue_comment"
# So many deliveries in one commit are a burst.
_CROWD = 10


class Comment(BaseModel):
    """The parts of an `issue_comment` event that the bot reads. It also reads its own dump."""

    model_config = ConfigDict(populate_by_name=True)

    action: str
    installation: int = Field(validation_alias=AliasPath("installation", "id"), lt=2**63)
    repository: str = Field(validation_alias=AliasPath("repository", "full_name"))
    repository_id: int = Field(default=0, validation_alias=AliasPath("repository", "id"), lt=2**63)
    repository_url: str = Field(validation_alias=AliasPath("repository", "html_url"))
    default_branch: str = Field(validation_alias=AliasPath("repository", "default_branch"))
    issue: int = Field(validation_alias=AliasPath("issue", "number"), lt=2**31)
    pull_request: Json | None = Field(default=None, validation_alias=AliasPath("issue", "pull_request"))
    id: int = Field(validation_alias=AliasPath("comment", "id"), lt=2**63)
    body: str = Field(validation_alias=AliasPath("comment", "body"))
    author: str = Field(validation_alias=AliasPath("comment", "user", "login"))
    author_type: str = Field(validation_alias=AliasPath("comment", "user", "type"))


def new_comment(event: str, payload: object) -> Comment | None:
    try:
        comment = Comment.model_validate(payload) if event == EVENT else None
    except ValidationError:
        return None
    # An edit must not run a command again, and bots must not set each other off.
    by_person = comment and comment.action == "created" and not is_bot(comment.author, comment.author_type)
    return comment if comment and by_person and is_addressed(comment.body) else None


def event_of(event: str, payload: object) -> Comment | None:
    """None for a delivery that calls for nothing."""
    return new_comment(event, payload)


def row_for(guid: str, comment: Comment) -> Json:
    return {
        "guid": guid,
        "digest": f"comment {comment.repository_id}/{comment.id}",
        "event": EVENT,
        "payload": comment.model_dump(),
        "repository": comment.repository,
        "issue": comment.issue,
        "comment": comment.id,
        "author": comment.author,
        "version": 1,
    }


def keep(store: Store, rows: Sequence[Json]) -> set[str]:
    """Returns the GUIDs of those that were new."""
    insert = store.insert(Delivery).on_conflict_do_nothing().returning(Delivery.guid)
    with store.engine.begin() as connection:
        # In one order, so that two replicas with the same deliveries can't deadlock.
        return set(connection.scalars(insert, sorted(rows, key=lambda row: row["digest"])))


def due_deliveries() -> Select[int]:
    """A thread's comments are handled in the order in which they were written, however they came."""
    earlier, now = aliased(Delivery), time.time()
    held_up = exists().where(
        earlier.repository == Delivery.repository,
        earlier.issue == Delivery.issue,
        earlier.due_at > 0,
        tuple_(earlier.comment, earlier.id) < tuple_(Delivery.comment, Delivery.id),
    )
    ready = select(Delivery.id).where(Delivery.due_at <= now, Delivery.lease_until <= now, ~held_up)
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
