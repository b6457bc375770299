"""Which model a job may call, how much, and by what way."""

from dataclasses import dataclass, field

from pydantic import Field

from liger_perf_workflows.record import Record

DEFAULT_MODEL = "claude-opus-5-6"
DEFAULT_TOKEN_BUDGET = 1_000_000
# The bot answers the Messages API under this path.
RELAY = "/runner/v1/model"


class Allowance(Record):
    model: str = DEFAULT_MODEL
    token_budget: int = Field(default=DEFAULT_TOKEN_BUDGET, ge=0)
    # By the bot's count, which includes calls that a dead runner never wrote down.
    tokens_spent: int = 0


@dataclass(frozen=True)
class ModelAccess:
    allowance: Allowance
    # None leaves it to the SDK, which reads ANTHROPIC_BASE_URL.
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    job_token: str | None = field(default=None, repr=False)


def through_relay(allowance: Allowance | None, bot_url: str, job_token: str) -> ModelAccess | None:
    return ModelAccess(allowance, bot_url.rstrip("/") + RELAY, job_token=job_token) if allowance else None
