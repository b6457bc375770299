"""The stand-in's HTTP server: who may call it, and its failure switches."""

import re
import secrets
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated

import jwt
from fastapi import Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from liger_perf_bot.stand_in import git_routes, issue_routes
from liger_perf_bot.stand_in.git import GitError
from liger_perf_bot.stand_in.state import APP_ID, INSTALLATION, REPOSITORY, Call, Json, StandIn, timestamp


def create_api(github: StandIn) -> FastAPI:
    app = FastAPI(openapi_url=None)

    def installation_token(authorization: Annotated[str, Header()] = "") -> None:
        if authorization.partition(" ")[2] not in github.tokens:
            raise HTTPException(401, "Bad credentials")

    for routes in (issue_routes.routes(github), git_routes.routes(github)):
        app.include_router(routes, prefix=f"/repos/{REPOSITORY}", dependencies=[Depends(installation_token)])

    @app.post(f"/app/installations/{INSTALLATION}/access_tokens", status_code=201)
    def access_token(authorization: Annotated[str, Header()] = "") -> Json:
        try:
            signed = authorization.removeprefix("Bearer ")
            claims = jwt.decode(signed, github.app_key.public_key(), ["RS256"], {"require": ["exp", "iat", "iss"]})
        except jwt.InvalidTokenError:
            raise HTTPException(401, "A JSON web token could not be decoded") from None
        if str(claims["iss"]) != str(APP_ID):
            raise HTTPException(404, "Integration not found")
        token = f"ghs_{secrets.token_hex(18)}"
        github.tokens.add(token)
        return {"token": token, "expires_at": timestamp(datetime.now(UTC) + timedelta(hours=1))}

    @app.get("/codeload/{commit}")
    def codeload(commit: str, token: str) -> Response:
        installation_token(f"token {token}")
        folder_name = f"{REPOSITORY.replace('/', '-')}-{commit[:7]}"
        return Response(github.git.tarball(commit, folder_name), media_type="application/x-gzip")

    @app.exception_handler(HTTPException)
    def refuse(_: Request, error: HTTPException) -> Response:
        return JSONResponse({"message": error.detail}, error.status_code)

    @app.exception_handler(GitError)
    def refuse_as_git_does(_: Request, error: GitError) -> Response:
        return JSONResponse({"message": str(error)}, 422)

    @app.middleware("http")
    async def with_faults(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        method, path = request.method, request.url.path
        fault = next((f for f in github.faults if f.times and f.method == method and re.search(f.path, path)), None)
        if fault:
            fault.times -= 1
            if fault.after_effect:
                await call_next(request)
            response: Response = JSONResponse({"message": "A switched-on failure"}, fault.status, fault.headers)
        else:
            response = await call_next(request)
        github.calls.append(Call(method, path, response.status_code))
        return response

    return app
