"""One streamed call of the Messages API, sent again for as long as Anthropic has no room for it."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from liger_perf_workflows.llm.access import LlmAccess, workspace_header
from liger_perf_workflows.llm.records import Block, ModelCall
from liger_perf_workflows.llm.stream import Ending, Stream, storable
from liger_perf_workflows.llm.tokens import Meter, encoded

if TYPE_CHECKING:
    from anthropic import Anthropic

_LONGEST_CAUSE = 300
# The SDK's own retries are over in two seconds, and an overload lasts minutes.
PAUSE_SECONDS = (5, 15, 30, 60, 120, 240)
_SECONDS_AFTER_A_CUT = 30
# A limit on the rate, a server behind a proxy that is restarting, and an overload.
_PASSING = (429, 502, 503, 504, 529)


@dataclass(frozen=True)
class Answer:
    ending: Ending
    content: list[Block]
    call: ModelCall


def request_sha256(request: Mapping[str, Any]) -> str:
    return hashlib.sha256(encoded(request)).hexdigest()


def ask(
    access: LlmAccess, request: dict[str, Any], waiting: Callable[[int], None], begun: Callable[[ModelCall], None]
) -> Answer:
    """`waiting` is told the seconds of each pause, and `begun` what the call will have cost if it is cut off."""
    import anthropic  # Late: it takes seconds and 60 MB, and the bot never calls it.

    stream = Stream(Meter(request))
    headers = workspace_header(access.workspace_id)
    client = anthropic.Anthropic(api_key=access.api_key, base_url=access.base_url, default_headers=headers)
    began, content = False, list[Block]()

    def call(failure: str) -> ModelCall:
        return ModelCall(
            request_sha256=request_sha256(request),
            model=stream.model[:_LONGEST_CAUSE],
            tokens=stream.meter.tokens if began else 0,
            cached_tokens=stream.meter.cached_tokens,
            failure=storable(failure[: _LONGEST_CAUSE * 2]),
        )

    try:
        with client:
            events, began = _accepted(client, request, waiting), True
            for number, event in enumerate(events):
                stream.see(event.to_dict(warnings=False) if isinstance(event, anthropic.BaseModel) else event)
                if not number:
                    begun(call("The job was stopped before the reply's end."))
        ending, failure, content = stream.outcome()
    except (anthropic.APIError, ValueError) as error:
        ending = Ending.INTERRUPTED if began else Ending.TURNED_AWAY
        failure = f"{'The stream broke off' if began else 'The call was not accepted'}: {_cause(error, access)}"
        if began and _is_an_overload(error):
            _pause(_SECONDS_AFTER_A_CUT, waiting)
    return Answer(ending, content, call(failure))


def _accepted(client: "Anthropic", request: dict[str, Any], waiting: Callable[[int], None]) -> Iterator[Any]:
    """A call that is turned away costs no tokens, so it can be sent until there is room."""
    import anthropic

    def events() -> Iterator[Any]:
        # An overload may come as the first event.
        stream = iter(client.messages.create(**request))
        return chain(list(islice(stream, 1)), stream)

    for seconds in PAUSE_SECONDS:
        try:
            return events()
        except anthropic.APIStatusError as error:
            is_hopeless = error.response.headers.get("x-should-retry") == "false"
            if is_hopeless or not (error.status_code in _PASSING or _is_an_overload(error)):
                raise
        _pause(seconds, waiting)
    return events()


def _is_an_overload(error: Exception) -> bool:
    return getattr(error, "type", None) == "overloaded_error"


def _pause(seconds: int, waiting: Callable[[int], None]) -> None:
    waiting(seconds)
    time.sleep(seconds)


def _cause(error: Exception, access: LlmAccess) -> str:
    match getattr(error, "body", None):
        case {"error": {"message": str(message)}}:
            cause = message
        case _:
            cause = str(error)
    return cause.replace(access.api_key, "[key]")[:_LONGEST_CAUSE]
