"""What a search remembers of its calls to a model."""

from liger_perf_workflows.record import Record


class ModelCall(Record):
    request_sha256: str
    # As the server named it.
    model: str = ""
    tokens: int = 0
    cached_tokens: int = 0
    # Why no variant came of it. Empty if one did, or if the model said that it has no more ideas.
    failure: str = ""


class Repair(Record):
    first_reply: str
    complaint: str
    # The variant that the first reply became, if it got that far.
    of: str | None


class Exchange(Record):
    """One idea, from the question to the end of its repair round. Its text is stored, so that a resumed search
    asks the very same question although its timings have changed, and doesn't pay twice for a reply."""

    briefing: str
    notes: str
    repair: Repair | None = None
    # The answer to the latest question, which is that of the latest call.
    reply: str | None = None


class LlmUse(Record):
    # Why the model isn't asked, or isn't asked again.
    absent_because: str = ""
    stopped_because: str = ""
    token_budget: int = 0
    tokens_spent: int = 0
    calls: list[ModelCall] = []
    open_exchange: Exchange | None = None
