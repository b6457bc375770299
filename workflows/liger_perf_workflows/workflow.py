"""What the bot and the terminal know of any workflow: its stages, and what each one's end calls for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar

from liger_perf_workflows.llm.access import LlmAccess
from liger_perf_workflows.patch import Patch, joined_patches
from liger_perf_workflows.record import Record
from liger_perf_workflows.request import Request
from liger_perf_workflows.revision import Change
from liger_perf_workflows.workspace import Workspace

if TYPE_CHECKING:
    from liger_perf_workflows.lab.machine import Machine
    from liger_perf_workflows.lab.protocol import Lab
    from liger_perf_workflows.liger.paths import Tree
    from liger_perf_workflows.registry_entries import Implementation


Q = TypeVar("Q", bound=Request)
Q_co = TypeVar("Q_co", bound=Request, covariant=True)
Conclusion = Literal["success", "neutral", "failure", "action_required"]

# Ends an `Outcome.approval_starts`. A terminal leaves it out, since it opens none.
AND_A_PULL_REQUEST = " and prepare its pull request"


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
class StageContext(Generic[Q_co]):
    request: Q_co
    workspace: Workspace
    lab: Lab
    observer: Observer
    approval: Approval | None = None
    # None where there is no key.
    llm: LlmAccess | None = None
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
    # Ends its branch's name, where a job opens several.
    part: str = ""


@dataclass(frozen=True)
class Figures:
    """What a stage measured of the branch's own code, for the history."""

    machine: Machine
    # The fields of `figure_of`. A runner wrote them, so the bot checks each row, and reading one may raise.
    rows: Iterable[dict[str, Any]]
    # The same for training steps.
    steps: Iterable[dict[str, Any]] = ()


@dataclass(frozen=True)
class CheckRun:
    """A verdict on a pull request's head."""

    base: str
    head: str
    conclusion: Conclusion
    title: str
    may_be_accepted: bool
    # Whether it is worth a comment that nobody asked for.
    is_news: bool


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
    pull_requests: list[PullRequest] = field(default_factory=list)
    # The approved patch, where the pull requests hold only parts of it.
    approved: Patch | None = None
    figures: Figures | None = None
    check_run: CheckRun | None = None
    # What the pull requests make of kernels, for the backend's registry.
    implementations: list[Implementation] = field(default_factory=list)
    # What the stage found, for `--json` and for a schedule's issues.
    result: Record | None = None

    @property
    def patch(self) -> Patch | None:
        return joined_patches(each.patch for each in self.pull_requests) if self.pull_requests else None


@dataclass(frozen=True)
class Stage(Generic[Q]):
    """`run` works on a runner and writes records. `conclude` only reads them, so the bot never posts a
    runner's own Markdown. Both raise `Refusal` when they can't go on."""

    name: str
    run: Callable[[StageContext[Q]], None]
    conclude: Callable[[Q, Workspace], Outcome]
    # For `--resume`: whether it needn't run again, and whether its checkpoint has been passed too.
    is_done: Callable[[Workspace], bool] = lambda workspace: False
    is_passed: Callable[[Workspace], bool] = lambda workspace: False
    # Whether a run that was cut short has left enough for `conclude`.
    has_a_part: Callable[[Q, Workspace], bool] | None = None


@dataclass(frozen=True)
class Revising(Generic[Q]):
    """How a workflow takes up `revise`: a new job goes on from the old one's workspace."""

    # The stage that reads the request's revisions.
    stage: str
    # Those of what the workspace offers or has opened, given the pull request's `part`.
    changes: Callable[[Q, Workspace, str], list[Change]] = lambda request, workspace, part: []
    # Whether a model can act on any other words.
    asks_a_model: bool = True


@dataclass(frozen=True)
class Workflow(Generic[Q]):
    name: str
    summary: str
    # What follows its name in a comment.
    usage: str
    request_type: type[Q]
    # Reads those words, split as a shell would. It is also given the repository's default options.
    parse: Callable[[Sequence[str], Mapping[str, str]], Q]
    stages: tuple[Stage[Q], ...]
    # Raises `Refusal` if the job can't work on this checkout. A terminal asks before it touches the workspace.
    preflight: Callable[[Lab, Q], Machine] = lambda lab, request: lab.machine()
    # The checkout's files that must be as they were, for a stopped job to go on.
    sources: Callable[[Tree, Q], Sequence[str]] = lambda tree, request: ()
    # Whether its pull request may touch a path. None if it opens none.
    may_change: Callable[[Q, str], bool] | None = None
    # Whether a stage reads `StageContext.given`.
    takes_variants: bool = False
    # For the help, where they aren't those of a kernel's job.
    options: str = ""
    revising: Revising[Q] | None = None

    def stage(self, name: str) -> Stage[Q]:
        return {stage.name: stage for stage in self.stages}[name]

    def foreign_files(self, request: Q, patch: Patch) -> list[str]:
        """No workflow may leave the checkout, or reach git's own files and the repository's automation."""

        def is_allowed(path: str) -> bool:
            parts = path.lower().split("/")
            is_plain = {"", ".", "..", ".git"}.isdisjoint(parts) and parts[0] != ".github"
            return is_plain and self.may_change is not None and self.may_change(request, path)

        return sorted(path for path in patch.files if not is_allowed(path))


Catalog = Mapping[str, Workflow[Any]]
