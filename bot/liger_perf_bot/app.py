"""The bot's HTTP server. A webhook is verified, stored and answered; the worker does the rest."""

import hashlib
import hmac
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import PlainTextResponse
from sqlalchemy.exc import IntegrityError

from liger_perf_bot import messages, runner_api
from liger_perf_bot.bodies import body_within
from liger_perf_bot.bot import Bot
from liger_perf_bot.store.tables import Delivery
from liger_perf_bot.worker import Worker

WEBHOOK = "/webhook"
# A comment of 65,536 characters and its issue's text, each escaped in JSON, fit with room to spare.
LARGEST_WEBHOOK = 2 * 2**20


def create_app(bot: Bot) -> FastAPI:
    @asynccontextmanager
    async def working(_: FastAPI) -> AsyncIterator[None]:
        worker = Worker(bot)
        worker.start()
        yield
        worker.stop()
        bot.launcher.close()
        bot.store.engine.dispose()

    app = FastAPI(lifespan=working, openapi_url=None)
    app.include_router(runner_api.routes(bot))

    @app.exception_handler(HTTPException)
    def refuse(_: Request, error: HTTPException) -> PlainTextResponse:
        return PlainTextResponse(error.detail, error.status_code)

    @app.post(WEBHOOK, status_code=202, response_class=PlainTextResponse)
    def webhook(
        body: Annotated[bytes, Depends(body_within(LARGEST_WEBHOOK))],
        x_hub_signature_256: Annotated[str, Header()] = "",
        x_github_event: Annotated[str, Header()] = "",
        x_github_delivery: Annotated[str, Header()] = "",
    ) -> str:
        secret = bot.settings.webhook_secret.get_secret_value().encode()
        expected = f"sha256={hmac.new(secret, body, hashlib.sha256).hexdigest()}"
        if not hmac.compare_digest(expected.encode(), x_hub_signature_256.encode()):
            raise HTTPException(401, messages.bad_signature())
        return _store(bot, x_github_delivery, x_github_event, body)

    return app


def _store(bot: Bot, guid: str, event: str, body: bytes) -> str:
    try:
        payload = json.loads(body)
    except ValueError:
        payload = None
    if not guid or not event or not isinstance(payload, dict):
        raise HTTPException(400, messages.not_a_delivery())
    try:
        with bot.store.session.begin() as session:
            session.add(Delivery(guid=guid, digest=hashlib.sha256(body).hexdigest(), event=event, payload=payload))
    except IntegrityError:
        return messages.delivery_known()
    bot.news.set()
    return messages.delivery_stored()
