"""One request for a page: what it asks, and which repositories its reader may see."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from fastapi import Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ConfigDict, ValidationError
from sqlalchemy.orm import Session

from liger_perf_bot.context import Bot
from liger_perf_bot.page_access import links, repositories, visibility
from liger_perf_bot.page_access.repositories import Repository
from liger_perf_bot.pages import rendering
from liger_perf_bot.store.tables import Job

COOKIE = "liger_perf_{}"


class Query(BaseModel):
    """A page's parameters. Others are ignored, since chat and mail programs add their own to a link."""

    model_config = ConfigDict(frozen=True)


Q = TypeVar("Q", bound=Query)


class Problem(Exception):
    def __init__(self, status: int, title: str, advice: str) -> None:
        self.status, self.title, self.advice = status, title, advice


class Closed(Problem):
    """The same for what isn't there and what is private, so that a stranger can't tell them apart."""

    def __init__(self) -> None:
        advice = (
            "Check the address. A private repository's pages open only from the links in the bot's comments, which "
            "expire: comment `/liger-perf status` under a job or a check's issue for a new one. If the repository is "
            "public, GitHub couldn't confirm that just now; try again in a minute."
        )
        super().__init__(404, "There is no such page, or it is private", advice)


@dataclass
class Visit:
    bot: Bot
    session: Session
    request: Request
    # Keys from the address that opened a repository, by its id. As cookies they open the next page too.
    keys_to_keep: dict[int, str] = field(default_factory=dict)

    @cached_property
    def _known(self) -> dict[int, Repository]:
        with self.bot.store.session() as session:
            return repositories.known(session, self.bot.settings)

    def readable(self, chosen: Callable[[Repository], bool] = lambda _: True) -> list[Repository]:
        return [each for each in self._known.values() if chosen(each) and self._may_read(each)]

    def repository(self, chosen: Callable[[Repository], bool]) -> Repository:
        if found := self.readable(chosen):
            return found[-1]
        raise Closed

    def repository_in_path(self) -> Repository:
        name = "{owner}/{name}".format_map(self.request.path_params).lower()
        if any(each.name.lower() == name for each in self._known.values()):
            return self.repository(lambda each: each.name.lower() == name)
        return self.repository(lambda each: name in map(str.lower, each.former_names))

    def query(self, kind: type[Q]) -> Q:
        try:
            return kind.model_validate(dict(self.request.query_params))
        except ValidationError as error:
            fault = error.errors()[0]
            raise Problem(400, f"This page can't use the parameter “{fault['loc'][0]}”", f"{fault['msg']}.") from None

    def page(self, template: str, **values: object) -> HTMLResponse:
        def command(job: Job) -> str:
            return rendering.command(job, self.bot.request_of(job).label)

        return rendering.page(self.request, template, command=command, **values)

    def _may_read(self, repository: Repository) -> bool:
        settings, known = self.bot.settings, visibility.current(self.bot, repository)
        if visibility.is_open(self.bot, known):
            return True
        if links.opens(settings, key := self.request.query_params.get(links.KEY, ""), known):
            self.keys_to_keep[repository.id] = key
            return True
        return links.opens(settings, self.request.cookies.get(COOKIE.format(repository.id), ""), known)
