"""Whether a repository is public. Only a fresh answer from GitHub says yes; anything else keeps its pages closed."""

import asyncio
import logging
import time

from pydantic import AliasPath, BaseModel, Field, ValidationError
from sqlalchemy import case, select

from liger_perf_bot.context import Bot
from liger_perf_bot.github.errors import GITHUB_ERRORS, describe, is_lasting
from liger_perf_bot.page_access.repositories import Repository
from liger_perf_bot.store.database import Store
from liger_perf_bot.store.history_tables import Visibility

log = logging.getLogger(__name__)

# However many people read the pages, a repository costs one call in this time.
ASK_SECONDS = 60
# While GitHub is down, its last answer stands for this long.
TRUST_SECONDS = 300
_UNKNOWN = {"private": None, "asked_at": 0.0, "answered_at": 0.0, "public_at": 0.0}


def last_known(store: Store, repository_id: int) -> Visibility:
    with store.session() as session:
        row = session.scalar(select(Visibility).where(Visibility.repository_id == repository_id))
    return row or Visibility(repository_id=repository_id, **_UNKNOWN)


def current(bot: Bot, repository: Repository) -> Visibility:
    known, now = last_known(bot.store, repository.id), time.time()
    if bot.settings.page_access != "public" or known.asked_at + ASK_SECONDS > now:
        return known
    private = _ask(bot, repository)
    answer = {} if private is None else {"private": private, "answered_at": now}
    _write(bot.store, repository.id, {"asked_at": now} | answer | ({"public_at": now} if private is False else {}))
    return last_known(bot.store, repository.id)


def is_open(bot: Bot, visibility: Visibility) -> bool:
    is_fresh = visibility.answered_at + TRUST_SECONDS > time.time()
    return bot.settings.page_access == "public" and visibility.private is False and is_fresh


def _ask(bot: Bot, repository: Repository) -> bool | None:
    try:
        number, private = bot.github.repository(repository.installation, repository.name).id_and_privacy()
    except GITHUB_ERRORS as error:
        bot.github.learn_from(error)
        log.warning("GitHub didn't say whether %s is public: %s", repository.name, describe(error))
        return True if is_lasting(error) else None
    return private or number != repository.id


def _write(store: Store, repository_id: int, changes: dict[str, object], **if_known: object) -> None:
    insert = store.insert(Visibility).values({"repository_id": repository_id} | _UNKNOWN | changes)
    with store.engine.begin() as connection:
        connection.execute(insert.on_conflict_do_update(index_elements=["repository_id"], set_=changes | if_known))


class _Told(BaseModel):
    id: int = Field(validation_alias=AliasPath("repository", "id"), gt=0, lt=2**63)
    name: str = Field(validation_alias=AliasPath("repository", "full_name"))
    private: bool = Field(validation_alias=AliasPath("repository", "private"))


def note(bot: Bot, payload: object) -> None:
    """From a webhook, or anything of its shape. It may be old or replayed, so it can close pages but not open them."""
    told = _told(payload)
    if told is None or bot.settings.page_access != "public" or not bot.serves(told.name):
        return
    if told.private:
        _write(bot.store, told.id, {"private": True})
        return
    # If it was private, no more links are signed, and the next reader has GitHub asked.
    was_private = Visibility.private.is_(True)
    private = case((was_private, None), else_=Visibility.private)
    asked_at = case((was_private, 0.0), else_=Visibility.asked_at)
    _write(bot.store, told.id, {"public_at": time.time()}, private=private, asked_at=asked_at)


class Hearsay:
    """Notes what webhooks say, without a second write for each comment of a burst."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._last: dict[int, tuple[bool, float]] = {}

    async def note(self, payload: object) -> None:
        if told := _told(payload):
            private, noted_at = self._last.get(told.id, (None, 0.0))
            if private != told.private or noted_at + ASK_SECONDS < time.time():
                self._last[told.id] = told.private, time.time()
                await asyncio.to_thread(note, self._bot, payload)


def _told(payload: object) -> _Told | None:
    try:
        return _Told.model_validate(payload)
    except ValidationError:
        return None
