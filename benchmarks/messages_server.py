"""The streaming side of Anthropic's Messages API on loopback, for replays and for the tests."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Event = dict[str, Any]

_CHARACTERS_AN_EVENT = 200


@dataclass(frozen=True)
class Call:
    # By lower-case name.
    headers: dict[str, str]
    body: bytes

    @property
    def request(self) -> dict[str, Any]:
        return json.loads(self.body)


@dataclass(frozen=True)
class Stream:
    events: Iterable[Event]
    # Closes the connection in the middle of the HTTP body.
    broken: bool = False


@dataclass(frozen=True)
class Error:
    status: int
    message: str
    headers: dict[str, str] = field(default_factory=dict)


def error_event(message: str, kind: str = "api_error") -> Event:
    return {"type": "error", "error": {"type": kind, "message": message}}


def reply_events(text: str, model: str, stop_reason: str = "end_turn", **usage: int) -> list[Event]:
    usage = {"input_tokens": 0, "output_tokens": 0} | usage
    message = {"id": "msg_0", "type": "message", "role": "assistant", "model": model, "content": []}
    pieces = (text[start : start + _CHARACTERS_AN_EVENT] for start in range(0, len(text), _CHARACTERS_AN_EVENT))
    return [
        {"type": "message_start", "message": message | {"stop_reason": None, "usage": usage | {"output_tokens": 0}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": it}} for it in pieces),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop_reason, "stop_sequence": None},
            "usage": {"output_tokens": usage["output_tokens"]},
        },
        {"type": "message_stop"},
    ]


@contextmanager
def serving(answer: Callable[[Call], Stream | Error]) -> Iterator[str]:
    """Yields the base URL."""

    class Handler(_Responder):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            call = Call({name.lower(): value for name, value in self.headers.items()}, body)
            reply = answer(call) if self.path == "/v1/messages" else Error(404, "There is no such route.")
            with suppress(ConnectionError):
                self.send_stream(reply) if isinstance(reply, Stream) else self.send_refusal(reply)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class _Responder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def send_stream(self, stream: Stream) -> None:
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in stream.events:
            chunk = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if not stream.broken:
            self.wfile.write(b"0\r\n\r\n")

    def send_refusal(self, error: Error) -> None:
        body = json.dumps(error_event(error.message)).encode()
        self._begin(
            error.status, {"content-type": "application/json", "content-length": str(len(body))} | error.headers
        )
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Says nothing: the job's own output shares this terminal."""

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (headers | {"connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
