"""What `bench`, `bisect` and `check` leave in a workspace, each under its own name."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from liger_perf_workflows.guard.cells import Cell, Finding, worst_first
from liger_perf_workflows.guard.touched import Change
from liger_perf_workflows.guard.watch import OpenRegression, Watch
from liger_perf_workflows.machine import Machine
from liger_perf_workflows.optimize.records import Gate
from liger_perf_workflows.record import Record
from liger_perf_workflows.verification import Rightness, Verification


class Verdict(StrEnum):
    """From the gravest."""

    WRONG = "wrong"
    SLOWER = "slower"
    UNKNOWN = "could not judge"
    LESS_EXACT = "less exact"
    FINE = "fine"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


class KernelBench(Record):
    kernel: str
    change: Change
    verification: Verification | None = None
    # Where its results are off, or don't repeat, by no more than the order of a sum explains.
    lapses: list[str] = []
    cells: list[Cell] = []
    # Shapes that only the head fails to run.
    failures: list[str] = []
    gate: Gate | None = None
    # Why a part of the judgement is missing.
    obstacles: list[str] = []
    notes: list[str] = []

    @property
    def fault(self) -> str:
        if self.verification and self.verification.verdict is Rightness.WRONG:
            return self.verification.reason
        if self.gate and self.gate.broken:
            test, cause = next(iter(self.gate.broken.items()))
            return f"It fails {len(self.gate.broken)} of its tests that the base doesn't, such as `{test}`: {cause}"
        return next(iter(self.failures), "")

    @property
    def verdict(self) -> Verdict:
        if self.fault:
            return Verdict.WRONG
        if worst_first(self.cells, Finding.WORSE):
            return Verdict.SLOWER
        if self.obstacles or worst_first(self.cells, Finding.UNSURE):
            return Verdict.UNKNOWN
        return Verdict.LESS_EXACT if self.lapses else Verdict.FINE


class Bench(Record):
    version: Literal[1] = 1
    base: str
    head: str
    # None if no GPU was used.
    machine: Machine | None = None
    kernels: list[KernelBench] = []
    notes: list[str] = []

    @property
    def verdict(self) -> Verdict:
        return min((each.verdict for each in self.kernels), key=lambda verdict: verdict.rank, default=Verdict.FINE)


class Step(Record):
    commit: str
    # Against the good commit. None if it was skipped.
    cell: Cell | None = None
    slow: bool = False
    skipped_because: str = ""


class Bisection(Record):
    # The cell that was followed: the one that got worst.
    cell: Cell
    # Oldest first.
    steps: list[Step]
    last_good: str
    # The first slow commit, after any that may be it but don't run.
    suspects: list[str] = Field(min_length=1)
    # How much the cell grew from the last good commit to the first slow one.
    jump: float = Field(gt=-1)
    # Whether a second measurement of those two agreed.
    confirmed: bool


class Bisect(Record):
    version: Literal[1] = 1
    kernel: str
    good: str
    bad: str
    machine: Machine
    cells: list[Cell]
    # None if nothing is worse at the bad commit.
    bisection: Bisection | None
    notes: list[str] = []


class Status(StrEnum):
    NEW = "new"
    STANDING = "still slower"
    RECOVERED = "recovered"


class Regression(OpenRegression):
    status: Status
    # The head against `against`.
    against: str
    cells: list[Cell] = Field(min_length=1)
    # Only in the check that found it.
    bisection: Bisection | None = None

    @property
    def plot(self) -> str:
        return f"plots/{self.kernel}_{self.culprit[:12]}.png"


class Shift(Record):
    """The same code, slower since the toolchain changed. The two times come from different runs."""

    kernel: str
    cell: Cell


class Check(Record):
    version: Literal[1] = 1
    head: str
    machine: Machine
    # By kernel, for those that were measured: the head against its last checked commit.
    cells: dict[str, list[Cell]]
    regressions: list[Regression]
    # The toolchain of the last check, if it was another.
    old_toolchain: str
    shifts: list[Shift]
    # By kernel: why it could not be checked.
    obstacles: dict[str, str]
    notes: list[str]
    # The kernels still to come, in a record that was saved on the way. They keep their places in the watch.
    unreached: list[str] = []
    # For the next check.
    watch: Watch

    @property
    def verdict(self) -> Verdict:
        if self.shifts or self.watch.open:
            return Verdict.SLOWER
        return Verdict.UNKNOWN if self.obstacles else Verdict.FINE
