"""Reads a request's body without holding more of it than is allowed."""

from collections.abc import Awaitable, Callable

from fastapi import HTTPException, Request

from liger_perf_bot import messages


def body_within(limit: int) -> Callable[[Request], Awaitable[bytes]]:
    async def read(request: Request) -> bytes:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise HTTPException(413, messages.body_too_large(limit))
        return bytes(body)

    return read
