"""Reads a request's body without holding more of it than is allowed."""

from collections.abc import Awaitable, Callable

from fastapi import HTTPException, Request

from liger_perf_bot.messages import http_errors


def body_within(limit: int) -> Callable[[Request], Awaitable[bytes]]:
    async def read(request: Request) -> bytes:
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise HTTPException(413, http_errors.body_too_large(limit))
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise HTTPException(413, http_errors.body_too_large(limit))
        return bytes(body)

    return read
