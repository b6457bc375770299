"""The stand-in's HTTP server: who may call it, and its failure switches."""

import re
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from liger_perf_bot.stand_in.routes import action_routes, app_routes, check_routes, git_routes, issue_routes
from liger_perf_bot.stand_in.world import shapes
from liger_perf_bot.stand_in.world.git import GitError
from liger_perf_bot.stand_in.world.github import StandIn
from liger_perf_bot.stand_in.world.state import API, REPOSITORY, Call, Exchange, Fault, Json


def create_api(github: StandIn) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(_Switchboard, github=github)

    async def installation_token(authorization: Annotated[str, Header()] = "") -> None:
        if authorization.partition(" ")[2] not in github.tokens:
            raise HTTPException(401, "Bad credentials")

    for module in (issue_routes, check_routes, git_routes, action_routes):
        prefix = f"{API}/repos/{REPOSITORY}"
        app.include_router(module.routes(github), prefix=prefix, dependencies=[Depends(installation_token)])
    for routes in (app_routes.routes, app_routes.registration_routes, action_routes.issuer_routes):
        app.include_router(routes(github))

    @app.get(f"{API}/installation/repositories", dependencies=[Depends(installation_token)])
    async def repositories() -> Json:
        return {"total_count": 1, "repositories": [shapes.repository(github)]}

    @app.get("/codeload/{commit}")
    async def codeload(commit: str, token: str) -> Response:
        await installation_token(f"token {token}")
        tarball = await run_in_threadpool(github.git.tarball, commit, f"{REPOSITORY.replace('/', '-')}-{commit[:7]}")
        return Response(tarball, media_type="application/x-gzip")

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return _error(error.detail, error.status_code)

    @app.exception_handler(GitError)
    async def refuse_as_git_does(_: Request, error: GitError) -> Response:
        return _error(str(error), 422)

    return app


def _error(message: str, status: int) -> Response:
    return JSONResponse({"message": message, "documentation_url": "https://docs.github.com/rest"}, status)


@dataclass
class _Switchboard:
    """Puts the faults in, and notes each call."""

    app: ASGIApp
    github: StandIn

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        try:
            body = await Request(scope, receive).body()
        except ClientDisconnect:
            return None
        fault = self._moved(scope) or await self._fault(scope["method"], scope["path"])
        if not fault:
            # The routes know the repository by its first name. It may have been renamed since this call came in.
            names = "|".join(map(re.escape, [self.github.name, *self.github.former_names]))
            scope = {**scope, "path": re.sub(rf"/repos/({names})(?=/|$)", f"/repos/{REPOSITORY}", scope["path"])}
        sent: list[Message] = []

        async def receive_again() -> Message:
            return {"type": "http.request", "body": body}

        async def hold(message: Message) -> None:
            sent.append(message)

        if fault is None or fault.after_effect:
            await self.app(scope, receive_again, hold)
        if fault:
            sent.clear()
            failure = _error(fault.message, fault.status)
            failure.headers.update(fault.headers)
            await failure(scope, receive_again, hold)
        call = Call(scope["method"], scope["path"], sent[0]["status"])
        self.github.calls.append(call)
        for observe in self.github.observers:
            headers = {name.decode(): value.decode() for name, value in sent[0]["headers"]}
            reply = b"".join(message.get("body", b"") for message in sent)
            observe(Exchange(call, scope["query_string"].decode(), body, reply, headers, fault is not None))
        for message in sent:
            await send(message)
        return None

    def _moved(self, scope: Scope) -> Fault | None:
        method, named = scope["method"], re.fullmatch(rf"{API}/repos/([^/]+/[^/]+)(.*)", scope["path"])
        if not named or named[1] == self.github.name or named[1] not in self.github.former_names:
            return None
        place = "?".join(filter(None, [self.github.api(named[2]), scope["query_string"].decode()]))
        return Fault(method, "", 301 if method == "GET" else 307, headers={"Location": place}, message="Moved")

    async def _fault(self, method: str, path: str) -> Fault | None:
        thread = re.search(r"/issues/(\d+)/comments$", path) if method == "POST" else None
        if self.github.is_suspended and ("/repos/" in path or path.endswith("/access_tokens")):
            return Fault(method, path, 403, message="This installation has been suspended")
        if thread and int(thread[1]) in self.github.locked_issues:
            return Fault(method, path, 403, message="Unable to create comment because issue is locked.")
        for fault in self.github.faults:
            if fault.times and fault.method == method and re.search(fault.path, path):
                fault.times -= 1
                return fault
        return await run_in_threadpool(self.github.intercept, method, path) if self.github.intercept else None
