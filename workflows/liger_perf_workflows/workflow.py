"""What the bot and the terminal know of any workflow: its stages, and what each one's end calls for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Protocol

from liger_perf_workflows.llm.access import ModelAccess
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record
from liger_perf_workflows.request import Request
from liger_perf_workflows.workspace import Workspace

if TYPE_CHECKING:
    from liger_perf_workflows.lab.protocol import Lab


class Approval(Record):
    """The variant that a checkpoint let through, and the hash of its diff."""

    variant: str
    digest: str


class Observer(Protocol):
    """Whoever watches a stage: a progress bar, or the bot. Either method may raise to stop the stage."""

    def step(self, doing: str, done: int, total: int) -> None: ...

    def saved(self) -> None:
        """The workspace now holds something that another runner could go on from."""


@dataclass(frozen=True)
class StageContext:
    request: Request
    workspace: Workspace
    lab: Lab
    observer: Observer
    approval: Approval | None = None
    # None where there is no key.
    model: ModelAccess | None = None
    # A person's own variants, by the name of their file.
    given: Mapping[str, Patch] = field(default_factory=dict)


class Next(StrEnum):
    CHECKPOINT = "checkpoint"
    DONE = "done"
    FAILED = "failed"


@dataclass(frozen=True)
class Choice:
    """A variant that a checkpoint may approve."""

    variant: str
    patch: Patch
    written_by_model: bool = False


@dataclass(frozen=True)
class PullRequest:
    title: str
    body: str
    patch: Patch
    draft: bool


@dataclass(frozen=True)
class Outcome:
    """A finished stage, as people see it. `message` is Markdown in which all outside text is already escaped."""

    next: Next
    message: str
    # What approving would start, to complete "React with 👍 to …". Only at a checkpoint.
    approval_starts: str = ""
    # Workspace paths of the PNG files that `message` and the pull request's body show as `![…](path)`.
    images: list[str] = field(default_factory=list)
    # A plain approval takes the first.
    choices: list[Choice] = field(default_factory=list)
    pull_request: PullRequest | None = None


@dataclass(frozen=True)
class Stage:
    """`run` works on a runner and writes records. `conclude` only reads them, so the bot never posts a
    runner's own Markdown. Both raise `Refusal` when they can't go on."""

    name: str
    run: Callable[[StageContext], None]
    conclude: Callable[[Request, Workspace], Outcome]


@dataclass(frozen=True)
class Workflow:
    name: str
    summary: str
    stages: tuple[Stage, ...]
    # What follows its name in a comment.
    usage: str = "KERNEL [options]"

    def stage(self, name: str) -> Stage:
        return {stage.name: stage for stage in self.stages}[name]
