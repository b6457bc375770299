"""One streamed call of the Messages API, and every way in which it can end."""

import hashlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from liger_perf_workflows.llm.access import LlmAccess, workspace_header
from liger_perf_workflows.llm.records import ModelCall
from liger_perf_workflows.llm.tokens import Meter, encoded

if TYPE_CHECKING:
    from anthropic import Anthropic

_LONGEST_CAUSE = 300
# The SDK's own retries are over in two seconds, and an overload lasts minutes.
PAUSE_SECONDS = (5, 15, 30, 60, 120, 240)
_SECONDS_AFTER_A_CUT = 30
_RATE_LIMITED, _OVERLOADED = 429, 529


class Ending(Enum):
    ANSWERED = auto()
    # The same request may well succeed.
    INTERRUPTED = auto()
    # Another question may.
    UNUSABLE = auto()
    # Nothing that this job can send will.
    FINAL = auto()


_STOP_REASONS: dict[str | None, tuple[Ending, str]] = {
    "end_turn": (Ending.ANSWERED, ""),
    "stop_sequence": (Ending.ANSWERED, ""),
    # The SDK raises nothing when a stream just ends.
    None: (Ending.INTERRUPTED, "The stream was cut before the reply's end."),
    "max_tokens": (Ending.UNUSABLE, "The reply, with its thinking, ran past the most tokens that one may have."),
    "schema_enforcement_failed": (Ending.UNUSABLE, "The reply could not be held to its schema."),
    "pause_turn": (Ending.UNUSABLE, "The model paused its turn, although it has no tools."),
    "tool_use": (Ending.UNUSABLE, "The model asked for a tool, although it has none."),
    "refusal": (Ending.FINAL, "The model declined to answer."),
    "model_context_window_exceeded": (Ending.FINAL, "The request and its reply don't fit the model's context window."),
}


@dataclass(frozen=True)
class Answer:
    ending: Ending
    text: str
    call: ModelCall


def request_sha256(request: Mapping[str, Any]) -> str:
    return hashlib.sha256(encoded(request)).hexdigest()


def ask(access: LlmAccess, request: dict[str, Any], waiting: Callable[[int], None]) -> Answer:
    """`waiting` is told the seconds of each pause."""
    import anthropic  # Late: it takes seconds and 60 MB, and the bot never calls it.

    stream = _Stream(Meter(request))
    headers = workspace_header(access.workspace_id)
    client = anthropic.Anthropic(api_key=access.api_key, base_url=access.base_url, default_headers=headers)
    began = False
    try:
        # The SDK retries a call that fails before its stream begins, and none that fails later.
        with client, _accepted(client, request, waiting) as events:
            began = True
            for event in events:
                stream.see(event.to_dict(warnings=False) if isinstance(event, anthropic.BaseModel) else event)
        ending, failure = stream.outcome()
    except (anthropic.APIError, ValueError) as error:
        ending = Ending.INTERRUPTED if began else Ending.FINAL
        failure = f"{'The stream broke off' if began else 'The call was not accepted'}: {_cause(error, access)}"
        if began and getattr(error, "type", None) == "overloaded_error":
            _pause(_SECONDS_AFTER_A_CUT, waiting)
    call = ModelCall(
        request_sha256=request_sha256(request),
        model=stream.model[:_LONGEST_CAUSE],
        tokens=stream.meter.tokens if began else 0,
        cached_tokens=stream.meter.cached_tokens,
        failure=_storable(failure),
    )
    return Answer(ending, _storable(stream.text), call)


def _accepted(client: "Anthropic", request: dict[str, Any], waiting: Callable[[int], None]) -> Any:
    """A call that is turned away costs no tokens, so it can be sent until there is room."""
    import anthropic

    for seconds in PAUSE_SECONDS:
        try:
            return client.messages.create(**request)
        except anthropic.APIStatusError as error:
            is_hopeless = error.response.headers.get("x-should-retry") == "false"
            if is_hopeless or error.status_code not in (_RATE_LIMITED, _OVERLOADED):
                raise
        _pause(seconds, waiting)
    return client.messages.create(**request)


def _pause(seconds: int, waiting: Callable[[int], None]) -> None:
    waiting(seconds)
    time.sleep(seconds)


@dataclass
class _Stream:
    meter: Meter
    model: str = ""
    text: str = ""
    stop_reason: str | None = None
    explanation: str = ""

    def see(self, event: Any) -> None:
        self.meter.see(event)
        match event:
            case {"type": "message_start", "message": {"model": str(model)}}:
                self.model = model
            case {"type": "content_block_delta", "delta": {"type": "text_delta", "text": str(text)}}:
                self.text += text
            case {"type": "message_delta", "delta": {"stop_reason": str(stop_reason)} as delta}:
                self.stop_reason = stop_reason
                details = delta.get("stop_details") or {}
                self.explanation = str(details.get("explanation") or details.get("category") or "")

    def outcome(self) -> tuple[Ending, str]:
        unknown = Ending.UNUSABLE, f"The reply stopped for an unknown reason, `{self.stop_reason}`."
        ending, failure = _STOP_REASONS.get(self.stop_reason, unknown)
        return ending, failure and f"{failure} {self.explanation}".strip()[:_LONGEST_CAUSE]


def _storable(text: str) -> str:
    # JSON can carry half of a surrogate pair, which UTF-8 can't.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _cause(error: Exception, access: LlmAccess) -> str:
    match getattr(error, "body", None):
        case {"error": {"message": str(message)}}:
            cause = message
        case _:
            cause = str(error)
    return cause.replace(access.api_key, "[key]")[:_LONGEST_CAUSE]
