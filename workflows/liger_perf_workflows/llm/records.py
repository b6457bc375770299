"""What a job remembers of its calls to a model."""

from typing import Any, Literal

from liger_perf_workflows.record import Record

# In the form of the Messages API.
Block = dict[str, Any]


class Message(Record):
    role: Literal["user", "assistant"]
    content: list[Block]


class ModelCall(Record):
    request_sha256: str
    # As the server named it.
    model: str = ""
    tokens: int = 0
    cached_tokens: int = 0
    # Why its reply couldn't be used.
    failure: str = ""


class Conversation(Record):
    """As it was sent, and only ever added to: the API refuses a model's thinking once anything before it has changed.

    So a resumed job also asks the very same question, and pays for no reply twice.
    """

    instructions: str
    tools: list[Block]
    messages: list[Message]
    # The answers so far to the tool calls of the last message.
    results: list[Block] = []


class LlmUse(Record):
    # Why the model isn't asked, or isn't asked again.
    absent_because: str = ""
    stopped_because: str = ""
    # What could lift that: a larger budget, or just another try.
    needs: Literal["tokens", "another try"] | None = None
    failures_in_a_row: int = 0
    token_budget: int = 0
    tokens_spent: int = 0
    calls: list[ModelCall] = []
    conversation: Conversation | None = None

    def can_go_on(self, token_budget: int) -> bool:
        """Whether a model that was stopped may be asked again."""
        return self.needs == "another try" or (self.needs == "tokens" and token_budget > self.token_budget)
