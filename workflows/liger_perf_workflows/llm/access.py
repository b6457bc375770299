"""Which model a job may call, how much, and by what way."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, StringConstraints

from liger_perf_workflows.record import Record

DEFAULT_MODEL = "claude-opus-5-6"
DEFAULT_TOKEN_BUDGET = 1_000_000
# The bot answers the Messages API under this path.
RELAY = "/runner/v1/model"

WorkspaceId = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9_-]{1,100}$")]


class Allowance(Record):
    model: str = DEFAULT_MODEL
    token_budget: int = Field(default=DEFAULT_TOKEN_BUDGET, ge=0)
    # By the bot's count, which includes calls that a dead runner never wrote down.
    tokens_spent: int = 0


@dataclass(frozen=True)
class LlmAccess:
    allowance: Allowance
    # None is Anthropic's own.
    base_url: str | None
    # On a runner, the job's token stands in for it.
    api_key: str = field(repr=False)
    workspace_id: str | None = None


def workspace_header(workspace_id: str | None) -> dict[str, str]:
    """Anthropic refuses a key that spans workspaces unless the call names one."""
    return {"anthropic-workspace-id": workspace_id} if workspace_id else {}


def through_relay(allowance: Allowance | None, bot_url: str, job_token: str) -> LlmAccess | None:
    return LlmAccess(allowance, bot_url.rstrip("/") + RELAY, job_token) if allowance else None
