"""What a call costs of a job's budget. The proposer and the bot's relay count in the same way."""

import json
from collections.abc import Mapping
from typing import Any

# Thinking counts towards it.
LONGEST_REPLY_TOKENS = 32_000
LARGEST_REQUEST_BYTES = 2**20

_CACHE_READ = "cache_read_input_tokens"
_INPUT = ("input_tokens", "cache_creation_input_tokens", _CACHE_READ)
_OUTPUT = "output_tokens"


def encoded(request: Mapping[str, Any]) -> bytes:
    """The same bytes for the same request, however its sender spaced or ordered it."""
    return json.dumps(request, sort_keys=True, separators=(",", ":")).encode()


class Meter:
    """Follows one call's stream. Whatever the stream never reports is counted at the most that it could be."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        # No token is shorter than a byte.
        self._most_input = len(encoded(request))
        self._most_output: int = request["max_tokens"]
        self._usage: dict[str, int] = {}

    def see(self, event: Any) -> None:
        match event:
            case {"type": "message_start", "message": {"usage": dict(usage)}}:
                self._keep(usage, _INPUT)
            case {"type": "message_delta", "usage": dict(usage)}:
                self._keep(usage, (*_INPUT, _OUTPUT))
            case {"type": "error"} if not self._usage:
                # An overload may come as a stream's first event, before the model has read anything.
                self._most_input = self._most_output = 0

    @property
    def tokens(self) -> int:
        reported = [self._usage[name] for name in _INPUT if name in self._usage]
        return (sum(reported) if reported else self._most_input) + self._usage.get(_OUTPUT, self._most_output)

    @property
    def cached_tokens(self) -> int:
        return self._usage.get(_CACHE_READ, 0)

    def _keep(self, usage: dict[str, Any], names: tuple[str, ...]) -> None:
        # Each figure is a running total.
        self._usage |= {name: usage[name] for name in names if isinstance(usage.get(name), int)}
