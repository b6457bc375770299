"""A model's turns with tools. It knows no tool itself: it hands out each call, and takes the answer."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from pydantic import BaseModel, ConfigDict, ValidationError

from liger_perf_workflows.llm import client
from liger_perf_workflows.llm.access import LlmAccess
from liger_perf_workflows.llm.records import Block, Conversation, LlmUse, Message, ModelCall
from liger_perf_workflows.llm.stream import Ending, storable
from liger_perf_workflows.llm.tokens import LARGEST_REQUEST_BYTES, LONGEST_REPLY_TOKENS, Meter, encoded

MOST_TURNS = 40
_MOST_CALLS_IN_A_TURN = 8
_FAILED_CALLS_IN_A_ROW = 4
_LONGEST_RESULT = 40_000
# A tool can take longer than the default of five minutes.
_CACHED = {"type": "ephemeral", "ttl": "1h"}


class Tool(BaseModel):
    """A subclass's docstring and fields are what the model is told. An instance is one call."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    name: ClassVar[str]
    # Whether the later calls of a turn count on it.
    is_relied_on: ClassVar[bool] = False


class BadCall(Exception):
    """The message is for the model."""


class Memory(Protocol):
    """Where a job keeps its use of the model."""

    @property
    def llm_use(self) -> LlmUse: ...

    def update_llm_use(self, **changes: object) -> None: ...


@dataclass(frozen=True)
class Agent:
    """All its state is in the memory, so it goes on from wherever an attempt was stopped."""

    access: LlmAccess
    memory: Memory
    tools: Sequence[type[Tool]]
    # Told what is about to take time, once everything before it has been stored.
    report: Callable[[str], None]

    def begin(self, instructions: str, *opening: str) -> None:
        first = Message(role="user", content=list(map(_text, opening)))
        tools = [_declared(tool) for tool in self.tools]
        self.memory.update_llm_use(conversation=Conversation(instructions=instructions, tools=tools, messages=[first]))

    def next_call(self, may_ask: bool = True) -> Tool | None:
        """The same until it is answered. None once the model is done, or can't be asked again."""
        while not self.memory.llm_use.stopped_because:
            if self._conversation.messages[-1].role == "user":
                if not may_ask:
                    break
                self._ask()
            elif (asked := self._open_call()) is None:
                self._end_turn()
            else:
                try:
                    return self._read(asked)
                except BadCall as problem:
                    self.answer(str(problem), is_error=True)
        return None

    def answer(self, text: str, is_error: bool = False) -> None:
        asked = self._open_call()
        assert asked is not None
        text = storable(text[:_LONGEST_RESULT] + "\n(cut short)" * (len(text) > _LONGEST_RESULT))
        result = {"type": "tool_result", "tool_use_id": asked["id"], "content": text, "is_error": is_error}
        self._update(results=[*self._conversation.results, result])

    @property
    def last_words(self) -> str:
        last = self._conversation.messages[-1]
        return " ".join(each["text"] for each in last.content if each["type"] == "text" and last.role == "assistant")

    @property
    def _conversation(self) -> Conversation:
        assert self.memory.llm_use.conversation is not None
        return self.memory.llm_use.conversation

    @property
    def _calls(self) -> list[Block]:
        return [each for each in self._conversation.messages[-1].content if each["type"] == "tool_use"]

    def _open_call(self) -> Block | None:
        return next(iter(self._calls[len(self._conversation.results) :]), None)

    def _read(self, asked: Block) -> Tool:
        if len(self._conversation.results) >= _MOST_CALLS_IN_A_TURN:
            raise BadCall(f"It was not run: a turn may have {_MOST_CALLS_IN_A_TURN} calls.")
        failed = {
            each["name"] for each, its in zip(self._calls, self._conversation.results, strict=False) if its["is_error"]
        }
        if missed := next((each.name for each in self.tools if each.is_relied_on and each.name in failed), None):
            raise BadCall(f"It was not run, since an earlier `{missed}` of this turn failed.")
        if (tool := next((each for each in self.tools if each.name == asked["name"]), None)) is None:
            raise BadCall(f"There is no such tool. There are: {', '.join(each.name for each in self.tools)}.")
        try:
            return tool.model_validate(_without_nulls(asked["input"]))
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))[:100]
            raise BadCall(f"The input doesn't fit the tool's schema at `{where}`: {problem['msg']}.") from error

    def _end_turn(self) -> None:
        conversation = self._conversation
        if not conversation.results:
            self._stop("it had no more ideas")
            return
        # Inside the last result, since a text after the results is known to draw empty replies.
        *others, last = conversation.results
        answers = Message(
            role="user", content=[*others, last | {"content": f"{last['content']}\n\n{self._turns_left()}"}]
        )
        self._update(messages=[*conversation.messages, answers], results=[])

    def _turns_left(self) -> str:
        use = self.memory.llm_use
        room = use.token_budget - use.tokens_spent - Meter(self._request()).tokens
        # Each turn costs more than the one before it.
        by_tokens = room // max(use.calls[-1].tokens * 3 // 2, 1)
        return f"About {max(min(by_tokens, MOST_TURNS - self._turns - 1), 0) + 1} turns are left."

    @property
    def _turns(self) -> int:
        return sum(each.role == "assistant" for each in self._conversation.messages)

    def _ask(self) -> None:
        use, conversation, request = self.memory.llm_use, self._conversation, self._request()
        self._stop_at_a_limit(request)
        if self.memory.llm_use.stopped_because:
            return

        def pay(call: ModelCall, **changes: object) -> None:
            self.memory.update_llm_use(calls=[*use.calls, call], tokens_spent=use.tokens_spent + call.tokens, **changes)

        self.report("Asking the model")
        answer = client.ask(self.access, request, lambda wait: self.report(f"The model is busy; waiting {wait} s"), pay)
        added = {
            Ending.ANSWERED: [Message(role="assistant", content=answer.content)],
            Ending.UNUSABLE: [
                Message(role="user", content=[_text(f"Your last reply was lost. {answer.call.failure}")])
            ],
        }
        messages = [*conversation.messages, *added.get(answer.ending, [])]
        pay(
            answer.call,
            failures_in_a_row=use.failures_in_a_row + 1 if answer.call.failure else 0,
            conversation=conversation.model_copy(update={"messages": messages}),
        )
        if answer.ending in (Ending.FINAL, Ending.TURNED_AWAY):
            because = f"its last call failed. {answer.call.failure.rstrip('.')}"
            self._stop(because, "another try" if answer.ending is Ending.TURNED_AWAY else None)

    def _request(self) -> dict[str, Any]:
        conversation = self._conversation
        return {
            "model": self.access.allowance.model,
            "max_tokens": LONGEST_REPLY_TOKENS,
            "stream": True,
            "thinking": {"type": "adaptive"},
            "cache_control": _CACHED,
            "system": [_text(conversation.instructions)],
            "tools": conversation.tools,
            "messages": [each.model_dump() for each in conversation.messages],
        }

    def _stop_at_a_limit(self, request: dict[str, Any]) -> None:
        use, most_tokens = self.memory.llm_use, Meter(request).tokens
        if use.failures_in_a_row >= _FAILED_CALLS_IN_A_ROW:
            self._stop(f"{_FAILED_CALLS_IN_A_ROW} calls in a row failed", "another try")
        elif self._turns >= MOST_TURNS or len(encoded(request)) > LARGEST_REQUEST_BYTES:
            self._stop("the conversation is as long as one may be")
        elif use.tokens_spent + most_tokens > use.token_budget:
            self._stop(f"another call could take {most_tokens:,} tokens, which the budget doesn't cover", "tokens")

    def _update(self, **changes: object) -> None:
        self.memory.update_llm_use(conversation=self._conversation.model_copy(update=changes))

    def _stop(self, because: str, needs: str | None = None) -> None:
        self.memory.update_llm_use(stopped_because=because, needs=needs, failures_in_a_row=0)


def _without_nulls(given: Any) -> Any:
    """A model may write null for a field that it leaves out."""
    if isinstance(given, dict):
        return {name: _without_nulls(its) for name, its in given.items() if its is not None}
    return list(map(_without_nulls, given)) if isinstance(given, list) else given


def _declared(tool: type[Tool]) -> Block:
    schema = {key: value for key, value in tool.model_json_schema().items() if key not in ("title", "description")}
    return {"name": tool.name, "description": " ".join(str(inspect.getdoc(tool)).split()), "input_schema": schema}


def _text(text: str) -> Block:
    return {"type": "text", "text": text}
