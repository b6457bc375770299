"""Passes a runner's model calls on to Anthropic, so that the key never reaches a machine that runs kernels."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TYPE_CHECKING, Annotated, Any, Literal

import anyio
from fastapi import APIRouter, Depends, Header, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError
from starlette.types import Receive, Scope, Send

from liger_perf_bot.service.request_body import body_within
from liger_perf_workflows.llm.access import RELAY, workspace_header
from liger_perf_workflows.llm.tokens import LARGEST_REQUEST_BYTES, LONGEST_REPLY_TOKENS, Meter

if TYPE_CHECKING:
    import httpx2

ANTHROPIC_URL = "https://api.anthropic.com"
_CONNECT_SECONDS, _SILENT_SECONDS = 10, 600
_RETRY_HEADERS = ("retry-after", "x-should-retry")


@dataclass(frozen=True)
class Upstream:
    api_key: str = field(repr=False)
    model: str
    base_url: str = ANTHROPIC_URL
    workspace_id: str | None = None


@dataclass(frozen=True)
class Ledger:
    """Each takes a job's id and a number of tokens."""

    # Adds them to what the job has spent, in one atomic step, unless that would pass its budget.
    reserve: Callable[[int, int], bool]
    refund: Callable[[int, int], None]


class _Listed(BaseModel):
    """What isn't listed is refused: Anthropic's own tools, images and documents make it fetch or run things."""

    model_config = ConfigDict(extra="forbid", strict=True)


class _CacheControl(_Listed):
    type: Literal["ephemeral"]
    ttl: Literal["5m", "1h"] | None = None


class _Text(_Listed):
    type: Literal["text"]
    text: str
    cache_control: _CacheControl | None = None


class _Thought(_Listed):
    type: Literal["thinking"]
    thinking: str
    signature: str


class _RedactedThought(_Listed):
    type: Literal["redacted_thinking"]
    data: str


class _ToolUse(_Listed):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, JsonValue]


class _ToolResult(_Listed):
    type: Literal["tool_result"]
    tool_use_id: str
    content: str
    is_error: bool | None = None


class _Message(_Listed):
    role: Literal["user", "assistant"]
    content: list[Annotated[_Text | _Thought | _RedactedThought | _ToolUse | _ToolResult, Field(discriminator="type")]]


class _Tool(_Listed):
    """With no `type`, a tool is the client's own: Anthropic only names it in a reply."""

    name: str
    description: str
    input_schema: dict[str, JsonValue]


class _Thinking(_Listed):
    type: Literal["adaptive"]


class _Request(_Listed):
    model: str
    max_tokens: int = Field(ge=1, le=LONGEST_REPLY_TOKENS)
    stream: Literal[True]
    messages: list[_Message]
    system: list[_Text] | None = None
    thinking: _Thinking | None = None
    tools: list[_Tool] | None = None
    cache_control: _CacheControl | None = None


def routes(upstream: Upstream | None, job_of_token: Callable[..., int], ledger: Ledger) -> APIRouter:
    """`job_of_token` is a FastAPI dependency that raises unless the caller's token is a running attempt's."""
    router = APIRouter()

    @router.post(f"{RELAY}/v1/messages")
    def messages(
        job: Annotated[int, Depends(job_of_token)],
        body: Annotated[bytes, Depends(body_within(LARGEST_REQUEST_BYTES))],
        # The one header that is passed on, since it is the runner's SDK that reads the reply.
        anthropic_version: Annotated[str, Header(pattern=r"^[0-9-]{10}$")],
    ) -> Response:
        if upstream is None:
            return _error(HTTPStatus.NOT_FOUND, "The bot has no Anthropic key.")
        try:
            request = _Request.model_validate_json(body).model_dump(exclude_none=True) | {"model": upstream.model}
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))[:100] or "this body"
            return _error(HTTPStatus.BAD_REQUEST, f"The relay doesn't pass on {where}: {problem['msg']}.")
        call = _Call(upstream, anthropic_version, request, lambda tokens: ledger.refund(job, tokens))
        if not ledger.reserve(job, call.held):
            return _error(HTTPStatus.PAYMENT_REQUIRED, "What is left of the job's token budget can't cover this call.")
        return call

    return router


class _Call(Response):
    """Holds the most that the call could cost, and gives back the rest however it ends."""

    def __init__(
        self, upstream: Upstream, version: str, request: dict[str, Any], refund: Callable[[int], None]
    ) -> None:
        super().__init__()
        self._upstream, self._request, self._refund = upstream, request, refund
        self._onward_headers = {"authorization": f"Bearer {upstream.api_key}", "anthropic-version": version}
        self._onward_headers |= workspace_header(upstream.workspace_id)
        self._meter = Meter(request)
        self.held = self._meter.tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        import httpx2  # Late: an idle bot should not hold it.

        url = f"{self._upstream.base_url.rstrip('/')}/v1/messages"
        async with httpx2.AsyncClient(timeout=httpx2.Timeout(_SILENT_SECONDS, connect=_CONNECT_SECONDS)) as client:
            try:
                onward = client.build_request("POST", url, json=self._request, headers=self._onward_headers)
                response = await self._answer(await client.send(onward, stream=True))
            except httpx2.HTTPError as error:
                if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
                    await self._settle(0)
                response = _error(HTTPStatus.BAD_GATEWAY, f"The bot can't reach Anthropic ({type(error).__name__}).")
            try:
                await response(scope, receive, send)
            finally:
                await self._settle(self._meter.tokens if isinstance(response, StreamingResponse) else self.held)

    async def _answer(self, reply: "httpx2.Response") -> Response:
        if reply.is_success:
            return StreamingResponse(self._events(reply), media_type="text/event-stream")
        await self._settle(0)
        if reply.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return _error(HTTPStatus.FAILED_DEPENDENCY, "Anthropic refused the bot's key.")
        body = (await reply.aread()).replace(self._upstream.api_key.encode(), b"[key]")
        headers = {name: reply.headers[name] for name in _RETRY_HEADERS if name in reply.headers}
        return Response(body, reply.status_code, headers, media_type="application/json")

    async def _events(self, reply: "httpx2.Response") -> AsyncIterator[bytes]:
        import httpx2

        unfinished = b""
        # A stream that breaks off just ends, and the runner sees that it has no stop reason.
        with suppress(httpx2.HTTPError):
            async for chunk in reply.aiter_bytes():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"data:"):
                        with suppress(ValueError):
                            self._meter.see(json.loads(line.removeprefix(b"data:")))
                yield chunk
        # Before the runner sees the end, since its next call may need what this one held.
        await self._settle(self._meter.tokens)

    async def _settle(self, cost: int) -> None:
        unused, self.held = self.held - cost, cost
        if unused:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._refund, unused)


def _error(status: HTTPStatus, message: str) -> Response:
    return JSONResponse({"type": "error", "error": {"type": "relay_error", "message": message}}, status)
