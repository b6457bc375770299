"""The pages' routes, and what every answer of theirs shares."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib.resources import files

from anyio import Semaphore, to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException

from liger_perf_bot.context import Bot
from liger_perf_bot.pages import job_pages, kernel_pages, queue_page, rendering
from liger_perf_bot.pages.visit import COOKIE, Closed, Problem, Visit
from liger_perf_bot.store.database import DATABASE_AWAY

log = logging.getLogger(__name__)

View = Callable[[Visit], Response]

_ROUTES: dict[str, View] = {
    "/": queue_page.queue,
    "/jobs/{key}": job_pages.job,
    "/jobs/{key}/variants/{number}": job_pages.variant,
    "/jobs/{key}/plots/{digest}.png": job_pages.plot,
    "/jobs/{key}/registry.json": job_pages.kernels,
    "/repos/{owner}/{name}": kernel_pages.ranking,
    "/repos/{owner}/{name}/kernels/{kernel}": kernel_pages.history,
    "/repos/{owner}/{name}/history.csv": kernel_pages.csv,
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # An address may hold a key.
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Robots-Tag": "noindex, nofollow",
    # No cache may go on showing a repository that has turned private.
    "Cache-Control": "no-store",
}
_ASSETS = {"pages.css": "text/css", "icon.svg": "image/svg+xml"}
# Readers must leave the threads and the database's connections to webhooks and runners.
_PAGES_AT_ONCE = 2


def add_to(app: FastAPI, bot: Bot) -> None:
    turns = Semaphore(_PAGES_AT_ONCE)

    def route(view: View) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            async with turns:
                response = await to_thread.run_sync(_answer, bot, view, request)
            if isinstance(response, StreamingResponse):
                response.body_iterator = _in_turns(aiter(response.body_iterator), turns)
            return response

        return endpoint

    for path, view in _ROUTES.items():
        app.add_route(path, route(view))
    for name, kind in _ASSETS.items():
        app.add_route(f"/static/{name}", _asset(name, kind))
    app.add_exception_handler(HTTPException, _no_route)


def _answer(bot: Bot, view: View, request: Request) -> Response:
    try:
        with bot.store.session() as session:
            visit = Visit(bot, session, request)
            response = view(visit)
    except Problem as problem:
        return _problem(request, problem)
    except DATABASE_AWAY:
        return _problem(request, Problem(503, "The bot's database isn't answering", "Try again in a minute."))
    except Exception:
        log.exception("A page failed")
        return _problem(request, Problem(500, "This page failed", "The cause is in the bot's log."))
    response.headers.update(_HEADERS)
    is_https = (bot.settings.public_url or "").startswith("https:")
    for repository, key in visit.keys_to_keep.items():
        life = int(bot.settings.page_link_seconds)
        response.set_cookie(COOKIE.format(repository), key, life, httponly=True, secure=is_https, samesite="lax")
    return response


def _problem(request: Request, problem: Problem) -> Response:
    response = rendering.page(request, "problem.html", problem=problem)
    response.status_code = problem.status
    response.headers.update(_HEADERS)
    return response


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    if error.status_code == 404 and request.method in ("GET", "HEAD"):
        return _problem(request, Closed())
    return await http_exception_handler(request, error)


async def _in_turns(
    chunks: AsyncIterator[str | bytes | memoryview], turns: Semaphore
) -> AsyncIterator[str | bytes | memoryview]:
    """A turn is held while a chunk is made, and not while a slow reader takes it."""
    while True:
        async with turns:
            chunk = await anext(chunks, None)
        if chunk is None:
            return
        yield chunk


def _asset(name: str, kind: str) -> Callable[[Request], Awaitable[Response]]:
    content = (files(__package__) / "static" / name).read_bytes()

    async def endpoint(_: Request) -> Response:
        return Response(content, headers=_HEADERS | {"Cache-Control": "max-age=600"}, media_type=kind)

    return endpoint
