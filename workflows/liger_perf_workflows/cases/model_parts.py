"""The parts of a model that Liger's ops can take over, and those that they can't."""

from liger_perf_workflows.record import Record
from liger_perf_workflows.revision import Change


class Replacement(Record):
    """A function for the model's file in Liger."""

    # Of the patch function, and the kernel's name in Liger's README.
    flag: str
    label: str
    name: str
    source: str
    imports: list[str] = []
    # Top-level definitions that it needs.
    helpers: list[str] = []
    settings: dict[str, str] = {}


class Part(Record):
    # The Python module, and the class there. None for a function of the module's own.
    module: str
    owner: str | None
    attribute: str
    replacement: Replacement
    # Those that run in its place, under the model's own settings.
    kernels: list[str] = []
    evidence: str
    # The model's names for it.
    places: list[str] = []

    @property
    def title(self) -> str:
        return self.owner or self.attribute

    @property
    def change(self) -> Change:
        """One class may have several."""
        flag = self.replacement.flag
        return Change(key=f"{self.title}.{self.attribute} {flag}", words=f"`{self.title}`, for the flag `{flag}`")


class Gap(Record):
    """A part that is left alone."""

    title: str
    reason: str
    # What would write the missing kernel.
    command: str = ""
