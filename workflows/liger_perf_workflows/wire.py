"""The HTTP API between a runner and the bot. A runner's bearer token names one attempt at one stage."""

from enum import StrEnum
from http import HTTPStatus

from pydantic import Field, JsonValue

from liger_perf_workflows.llm.access import Allowance
from liger_perf_workflows.record import Record
from liger_perf_workflows.request import Device
from liger_perf_workflows.workflow import Approval

URL_VARIABLE = "LIGER_PERF_JOB_URL"
# Opens one claim and nothing else, so it is spent before any kernel code could read it.
TICKET_VARIABLE = "LIGER_PERF_JOB_TICKET"
# In a workflow run there is no ticket: the runner names its launch, and proves itself by OIDC.
LAUNCH_VARIABLE = "LIGER_PERF_JOB_LAUNCH"

PROTOCOL = 4

CLAIM = "/runner/v1/claim"
# Takes `?commit=`: the job's own, or one of its span.
SOURCE = "/runner/v1/source"
WORKSPACE = "/runner/v1/workspace"
HEARTBEAT = "/runner/v1/heartbeat"
RESULT = "/runner/v1/result"

# The attempt was cancelled, replaced by a later one, or claimed by another runner.
FENCED = HTTPStatus.CONFLICT

COMMIT = r"^[0-9a-f]{40,64}$"
LARGEST_SOURCE = 2 * 2**30
LONGEST_STEP = 200
LONGEST_CAUSE = 4000


class Claim(Record):
    protocol: int = PROTOCOL
    # What the runner will show from now on. It makes it, so a resent claim succeeds and a second runner's doesn't.
    token: str = Field(min_length=32, max_length=128, repr=False)
    launch: str | None = Field(default=None, max_length=64)


class Assignment(Record):
    workflow: str
    stage: str
    # For the workflow's `request_type`.
    request: dict[str, JsonValue]
    commit: str = Field(pattern=COMMIT)
    device: Device
    approval: Approval | None
    lease_seconds: float
    # False for a pull request's head and for a model's edit, which may run only in isolation.
    trusted: bool
    model: Allowance | None = None


class Progress(Record):
    doing: str = Field(max_length=LONGEST_STEP)
    done: int = Field(ge=0, lt=2**31)
    total: int = Field(ge=0, lt=2**31)


class Heartbeat(Record):
    progress: Progress | None = None
    machine: dict[str, JsonValue] | None = None


class Ending(StrEnum):
    FINISHED = "finished"
    REFUSED = "refused"
    CRASHED = "crashed"


class Result(Record):
    ending: Ending
    cause: str = Field(default="", max_length=LONGEST_CAUSE)
