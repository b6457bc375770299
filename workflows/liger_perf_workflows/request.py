"""What every job is asked, whatever its workflow."""

from enum import StrEnum
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import AliasChoices, Field

from liger_perf_workflows.record import Record
from liger_perf_workflows.revision import Revision

LONGEST_TEXT = 2**20


class Pass(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"
    FULL = "full"

    @property
    def other(self) -> "Pass":
        return {Pass.FORWARD: Pass.BACKWARD, Pass.BACKWARD: Pass.FORWARD}[self]


class GpuFamily(StrEnum):
    AMPERE = "ampere"
    HOPPER = "hopper"
    BLACKWELL = "blackwell"
    AUTO = "auto"


class Device(StrEnum):
    CUDA = "cuda"
    CPU = "cpu"


class WantedText(NamedTuple):
    """A file that belongs to a command. A terminal reads it, and a comment has it in a fenced block."""

    # As it was typed. A comment needn't name one.
    path: str
    language: str
    # To complete "It needs …".
    content: str


class Request(Record):
    """Each workflow has a subclass. This class reads what they share from the JSON of any."""

    # The options that a stopped job may be resumed with other values of.
    free_on_resume: ClassVar[tuple[str, ...]] = ("autonomous",)

    # It names the workspace, the branch and the status. The JSON of a kernel's request calls it `kernel`.
    subject: str = Field(
        validation_alias=AliasChoices("subject", "kernel"), pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"
    )
    gpu: GpuFamily = GpuFamily.AUTO
    autonomous: bool = False
    # What reviewers have asked of the job, oldest first.
    revisions: list[Revision] = Field(default=[], exclude_if=lambda its: not its)

    @property
    def label(self) -> str:
        """What follows the workflow's name in the status."""
        return self.subject

    @property
    def head(self) -> str | None:
        """The newest commit, for a job that compares several."""
        return None

    @property
    def other_commits(self) -> set[str]:
        """Those that a runner may fetch beside the job's own."""
        return set()

    @property
    def wanted(self) -> WantedText | None:
        return None

    @property
    def left_out(self) -> set[str]:
        """The keys of the changes that reviewers don't want."""
        return {change.key for each in self.revisions for change in each.left_out}

    def revised(self, revision: Revision) -> Self:
        """Whoever asks for a change wants to see it before it is pushed."""
        return self.model_copy(update={"revisions": [*self.revisions, revision], "autonomous": False})

    def with_text(self, text: str) -> Self:
        """Takes what it wants. It raises `Refusal` if that can't be used."""
        raise NotImplementedError

    def as_json(self) -> dict[str, Any]:
        """What `liger-perf-bot parse` prints."""
        return self.model_dump(mode="json")

    def typed_options(self) -> dict[str, Any]:
        """Those that aren't the default, much as they were typed."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"subject", "revisions"})

    def option_in_words(self, field: str) -> str:
        """To complete "The job has …"."""
        name, value = type(self).model_fields[field].alias or field, getattr(self, field)
        if field == "subject":
            return f"the {name} `{value}`"
        if value is None:
            return f"no `{name}` option"
        if isinstance(value, bool):
            return f"`{name}={'on' if value else 'off'}`"
        return f"`{name}={self.typed_options().get(name, value)}`"

    def again(self) -> Self:
        """For `retry`: without what was pinned when the job started."""
        return self
