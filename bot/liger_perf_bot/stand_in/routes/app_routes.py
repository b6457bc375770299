"""The stand-in's routes for an App as itself: its registration, its tokens and its deliveries."""

import json
import secrets
from datetime import UTC, datetime, timedelta
from typing import Annotated
from urllib.parse import parse_qs, urlencode

import jwt
from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from liger_perf_bot.stand_in.world import shapes
from liger_perf_bot.stand_in.world.github import Delivered, StandIn
from liger_perf_bot.stand_in.world.state import API, APP_ID, INSTALLATION, REPOSITORY_ID, Json


def routes(github: StandIn) -> APIRouter:
    def signed_by_the_app(authorization: Annotated[str, Header()] = "") -> None:
        try:
            signed = authorization.removeprefix("Bearer ")
            claims = jwt.decode(signed, github.app_key.public_key(), ["RS256"], {"require": ["exp", "iat", "iss"]})
        except jwt.InvalidTokenError:
            raise HTTPException(401, "A JSON web token could not be decoded") from None
        if str(claims["iss"]) != str(APP_ID):
            raise HTTPException(404, "Integration not found")

    router = APIRouter(prefix=API, dependencies=[Depends(signed_by_the_app)])

    @router.get("/app")
    def app() -> Json:
        return shapes.app(github)

    @router.get("/app/hook/config")
    def hook() -> Json:
        return {"url": github.webhook_url, "content_type": "json"}

    @router.get("/app/installations")
    def installations() -> list[Json]:
        return [shapes.installation(github)]

    @router.get("/repos/{owner}/{name}/installation")
    def installation(owner: str, name: str) -> Json:
        if f"{owner}/{name}".lower() != github.name.lower():
            raise HTTPException(404, "Not Found")
        return shapes.installation(github)

    @router.post(f"/app/installations/{INSTALLATION}/access_tokens", status_code=201)
    def access_token() -> Json:
        token = f"ghs_{secrets.token_hex(18)}"
        github.tokens.add(token)
        return {
            "token": token,
            "expires_at": shapes.timestamp(datetime.now(UTC) + timedelta(seconds=github.token_seconds)),
        }

    @router.get("/app/hook/deliveries")
    def list_deliveries(request: Request, per_page: int = 30, cursor: int | None = None) -> Response:
        end = len(github.deliveries) if cursor is None else cursor
        start = max(end - min(per_page, 100), 0)
        page = JSONResponse([_summary(each) for each in reversed(github.deliveries[start:end])])
        if start:
            page.headers["Link"] = f'<{request.url.include_query_params(cursor=start)}>; rel="next"'
        return page

    @router.get("/app/hook/deliveries/{number}")
    def get_delivery(number: int) -> Json:
        delivered = next(each for each in github.deliveries if each.id == number)
        try:
            payload = json.loads(delivered.webhook.body)
        except ValueError:
            payload = None
        request = {"headers": github.headers(delivered.webhook), "payload": payload}
        return _summary(delivered) | {"request": request, "response": {"headers": None, "payload": None}}

    return router


def registration_routes(github: StandIn) -> APIRouter:
    router, manifests = APIRouter(), dict[str, Json]()

    @router.post("/settings/apps/new")
    @router.post("/organizations/{organization}/settings/apps/new")
    async def register(request: Request, state: str) -> Response:
        """GitHub asks its user here. The stand-in's always agrees."""
        code, manifest = secrets.token_hex(8), json.loads(parse_qs((await request.body()).decode())["manifest"][0])
        manifests[code] = manifest
        return RedirectResponse(f"{manifest['redirect_url']}?{urlencode({'code': code, 'state': state})}", 302)

    @router.post(API + "/app-manifests/{code}/conversions", status_code=201)
    def convert(code: str) -> Json:
        if (manifest := manifests.pop(code, None)) is None:
            raise HTTPException(404, "Not Found")
        github.permissions, github.events = manifest["default_permissions"], manifest["default_events"]
        github.webhook_url = manifest["hook_attributes"]["url"]
        client = {"client_id": "Iv1.0", "client_secret": secrets.token_hex(8)}
        return shapes.app(github) | client | {"webhook_secret": github.webhook_secret, "pem": github.app_pem}

    return router


def _summary(delivered: Delivered) -> Json:
    return {
        "id": delivered.id,
        "guid": delivered.webhook.guid,
        "delivered_at": shapes.timestamp(delivered.at),
        "redelivery": False,
        "duration": 0.0,
        "status": "OK" if 200 <= delivered.status < 300 else "failed",
        "status_code": delivered.status,
        "event": delivered.webhook.event,
        "action": delivered.webhook.action,
        "installation_id": INSTALLATION,
        "repository_id": REPOSITORY_ID,
    }
