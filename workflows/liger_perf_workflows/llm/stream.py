"""Puts a streamed reply together, and says how it ended."""

import json
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from liger_perf_workflows.llm.records import Block
from liger_perf_workflows.llm.tokens import Meter


class Ending(Enum):
    ANSWERED = auto()
    # The same request may well succeed.
    INTERRUPTED = auto()
    # Another question may.
    UNUSABLE = auto()
    # It may once its cause is gone, such as a wrong key or an outage.
    TURNED_AWAY = auto()
    # Nothing that this job can send will.
    FINAL = auto()


_STOP_REASONS: dict[str | None, tuple[Ending, str]] = {
    "end_turn": (Ending.ANSWERED, ""),
    "stop_sequence": (Ending.ANSWERED, ""),
    "tool_use": (Ending.ANSWERED, ""),
    # The SDK raises nothing when a stream just ends.
    None: (Ending.INTERRUPTED, "The stream was cut before the reply's end."),
    "max_tokens": (Ending.UNUSABLE, "The reply, with its thinking, ran past the most tokens that one may have."),
    "schema_enforcement_failed": (Ending.UNUSABLE, "The reply could not be held to its schema."),
    "pause_turn": (Ending.UNUSABLE, "The model paused its turn, although it has none of Anthropic's tools."),
    "refusal": (Ending.FINAL, "The model declined to answer."),
    "model_context_window_exceeded": (Ending.FINAL, "The request and its reply don't fit the model's context window."),
}
# What each kind of block has to keep, to be sent back.
_FIELDS = {
    "text": ("text",),
    "thinking": ("thinking", "signature"),
    "redacted_thinking": ("data",),
    "tool_use": ("id", "name", "partial_json"),
}


@dataclass
class Stream:
    meter: Meter
    model: str = ""
    stop_reason: str | None = None
    explanation: str = ""
    _texts: dict[int, dict[str, str]] = field(default_factory=dict)

    def see(self, event: Any) -> None:
        self.meter.see(event)
        match event:
            case {"type": "message_start", "message": {"model": str(model)}}:
                self.model = model
            case {"type": "content_block_start", "index": int(index), "content_block": {"type": str(kind)} as part}:
                self._texts[index] = {"type": kind} | dict.fromkeys(_FIELDS.get(kind, ()), "")
                self._add(index, part)
            case {"type": "content_block_delta", "index": int(index), "delta": dict(part)} if index in self._texts:
                self._add(index, part)
            case {"type": "message_delta", "delta": {"stop_reason": str(stop_reason)} as delta}:
                self.stop_reason = stop_reason
                details = delta.get("stop_details") or {}
                self.explanation = str(details.get("explanation") or details.get("category") or "")

    def outcome(self) -> tuple[Ending, str, list[Block]]:
        unknown = Ending.UNUSABLE, f"The reply stopped for an unknown reason, `{self.stop_reason}`."
        ending, failure = _STOP_REASONS.get(self.stop_reason, unknown)
        if ending is not Ending.ANSWERED:
            return ending, f"{failure} {self.explanation}".strip(), []
        try:
            # The API refuses an empty text.
            kept = (each for each in self._texts.values() if each["type"] in _FIELDS and each.get("text", ".").strip())
            return ending, "", json.loads(storable(json.dumps(list(map(_block, kept)), ensure_ascii=False)))
        except (ValueError, RecursionError):
            return Ending.UNUSABLE, "The input of a tool call is no JSON object.", []

    def _add(self, index: int, part: dict[str, Any]) -> None:
        texts = self._texts[index]
        for name in _FIELDS.get(texts["type"], ()):
            texts[name] += str(part.get(name) or "")


def storable(text: str) -> str:
    # JSON can carry half of a surrogate pair, which UTF-8 can't.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _block(texts: dict[str, str]) -> Block:
    if texts["type"] != "tool_use":
        return texts
    if not isinstance(given := json.loads(texts["partial_json"] or "{}"), dict):
        raise ValueError
    return {"type": "tool_use", "id": texts["id"], "name": texts["name"], "input": given}
