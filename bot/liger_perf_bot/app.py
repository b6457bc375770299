"""The bot's HTTP server. A webhook is verified, stored and answered; background threads do the rest."""

import asyncio
import hashlib
import hmac
import json
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect

from liger_perf_bot.background.threads import BackgroundThreads
from liger_perf_bot.config.settings import PREFIX, Settings
from liger_perf_bot.context import Bot
from liger_perf_bot.inbox import deliveries
from liger_perf_bot.launchers.choice import launcher_for
from liger_perf_bot.messages import http_errors
from liger_perf_bot.page_access import visibility
from liger_perf_bot.pages import site
from liger_perf_bot.runner_api import routes
from liger_perf_bot.service import logs
from liger_perf_bot.service.request_body import body_within
from liger_perf_bot.store.database import DATABASE_AWAY, is_nearly_full
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.workflow import Catalog

WEBHOOK = "/webhook"
# A comment of 65,536 characters and its issue's text, each escaped in JSON, fit with room to spare.
LARGEST_WEBHOOK = 2 * 2**20
_LONGEST_GUID = 100
_DRAIN_SECONDS = 10
# Anyone can send a bad signature, and must not fill the log with it.
_SECONDS_BETWEEN_WARNINGS = 60

log = logging.getLogger(__name__)


def serve(settings: Settings, workflows: Catalog) -> None:
    logs.configure(settings)
    app = create_app(Bot(settings, workflows, launcher_for(settings)))
    uvicorn.run(
        app,
        host=settings.host,
        port=settings.port,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )


def create_app(bot: Bot) -> FastAPI:
    background, read_webhook = BackgroundThreads(bot), body_within(LARGEST_WEBHOOK)
    hearsay, warned_at = visibility.Hearsay(bot), -math.inf

    def warn_of_a_bad_signature() -> None:
        nonlocal warned_at
        if time.monotonic() - warned_at >= _SECONDS_BETWEEN_WARNINGS:
            warned_at = time.monotonic()
            log.warning("A webhook's signature is wrong. Check that %sWEBHOOK_SECRET is the App's.", PREFIX)

    @asynccontextmanager
    async def working(_: FastAPI) -> AsyncIterator[None]:
        background.start()
        yield
        await asyncio.to_thread(background.stop)
        bot.store.engine.dispose()

    app = FastAPI(lifespan=working, openapi_url=None)
    for kind in (HTTPException, Refusal, ClientDisconnect, *DATABASE_AWAY):
        app.add_exception_handler(kind, _refuse)

    @app.post(WEBHOOK)
    async def webhook(request: Request) -> Response:
        body, headers = await read_webhook(request), request.headers
        secret = bot.settings.webhook_secret.get_secret_value().encode()
        expected = f"sha256={hmac.new(secret, body, hashlib.sha256).hexdigest()}"
        if not hmac.compare_digest(expected.encode(), headers.get("x-hub-signature-256", "").encode()):
            bot.metrics.deliveries.labels("refused").inc()
            warn_of_a_bad_signature()
            raise HTTPException(401, http_errors.bad_signature())
        guid, event, payload = headers.get("x-github-delivery", ""), headers.get("x-github-event"), _object(body)
        if not 0 < len(guid) <= _LONGEST_GUID or not event or payload is None:
            raise HTTPException(400, http_errors.not_a_delivery())
        if news := deliveries.event_of(event, payload):
            # First, since it decides whether the link in the bot's answer is signed.
            await hearsay.note(payload)
        if news is None:
            result, reply = "ignored", http_errors.delivery_ignored()
        elif await bot.inbox.add(deliveries.row_for(guid, news)):
            result, reply = "stored", http_errors.delivery_stored()
            bot.new_deliveries.set()
        else:
            result, reply = "known", http_errors.delivery_known()
        bot.metrics.deliveries.labels(result).inc()
        return PlainTextResponse(reply, 202)

    @app.get("/healthz")
    async def health() -> Response:
        if background.stopped:
            raise HTTPException(503, http_errors.worker_stopped(background.stopped))
        return PlainTextResponse("ok")

    @app.get("/readyz")
    async def readiness() -> Response:
        # A write, since a full or read-only database can still be read.
        await asyncio.to_thread(bot.timers.set, "readiness", time.time())
        if is_nearly_full(bot.settings.data_folder):
            raise HTTPException(503, http_errors.disk_full())
        return await health()

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(bot.metrics.as_text(), media_type=CONTENT_TYPE_LATEST)

    app.include_router(routes.routes(bot))
    if bot.settings.page_access != "off":
        site.add_to(app, bot)
    return app


def _object(body: bytes) -> dict[str, object] | None:
    try:
        payload = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return payload if isinstance(payload, dict) else None


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return PlainTextResponse(error.detail, error.status_code)
    if isinstance(error, DATABASE_AWAY):
        return PlainTextResponse(http_errors.database_away(), 503)
    return PlainTextResponse(str(error), 422)
