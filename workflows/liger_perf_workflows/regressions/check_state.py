"""What one scheduled check hands to the next. Whoever schedules them stores it, one for each branch and GPU."""

from typing import Literal, Self

from pydantic import Field, FiniteFloat

from liger_perf_workflows.liger.paths import KERNEL_NAME
from liger_perf_workflows.record import Record


class OpenRegression(Record):
    # Patterns, since these name files and reach messages, and a runner's records aren't trusted.
    kernel: str = Field(pattern=KERNEL_NAME)
    # The speed is back when the head is as fast as this commit.
    good: str
    # The first commit known to be slow.
    culprit: str = Field(pattern=r"^[0-9a-f]{7,64}$")

    @property
    def key(self) -> str:
        """The same in every check, for as long as the regression lasts."""
        return f"{self.kernel}@{self.culprit}"


class Watch(Record):
    version: Literal[1] = 1
    baseline: str | None = None
    # The commit of the last check, whatever came of it.
    last: str | None = None
    # By kernel: the last commit at which it could be measured, and its own baseline once a new level is accepted.
    checked: dict[str, str] = {}
    accepted: dict[str, str] = {}
    open: list[OpenRegression] = []
    gpu: str = ""
    toolchain: str = ""
    # By kernel and cell: the GPU microseconds of the checked commit, with that GPU and toolchain.
    levels: dict[str, dict[str, FiniteFloat]] = {}

    @property
    def commits(self) -> set[str]:
        """Every commit that the next check may compare with."""
        named = {self.baseline, *self.checked.values(), *self.accepted.values(), *(each.good for each in self.open)}
        return {commit for commit in named if commit}

    def accepting(self, kernel: str) -> Self:
        """Takes the kernel's speed at its last check as its baseline, and forgets its open regressions."""
        others = [each for each in self.open if each.kernel != kernel]
        return self.model_copy(update={"accepted": self.accepted | {kernel: self.checked[kernel]}, "open": others})

    def pinned_to(self, baseline: str) -> Self:
        """Without levels, every kernel is measured against a new baseline at once."""
        return self.model_copy(update={"baseline": baseline, "accepted": {}, "levels": {}})

    def with_acceptances(self, before: Self, after: Self) -> Self:
        """Repeats what was accepted between two others, and so keeps any regression that was found meanwhile."""
        newly = {kernel: commit for kernel, commit in after.accepted.items() if before.accepted.get(kernel) != commit}
        still_open = [each for each in self.open if each in after.open or each not in before.open]
        return self.model_copy(update={"accepted": self.accepted | newly, "open": still_open})
