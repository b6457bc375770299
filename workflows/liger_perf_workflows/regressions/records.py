"""What `bench`, `bisect` and `check` leave in a workspace, each under its own name."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from liger_perf_workflows.compare.records import SideBySide
from liger_perf_workflows.judging.liger_tests import Gate
from liger_perf_workflows.judging.speed.cells import Cell, Finding, worst_first
from liger_perf_workflows.judging.verification import Rightness, Verification
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.liger.affected_kernels import Change
from liger_perf_workflows.record import Record
from liger_perf_workflows.regressions.check_state import OpenRegression, Watch
from liger_perf_workflows.training.steps import MeasuredStep


class Verdict(StrEnum):
    """From the gravest."""

    WRONG = "wrong"
    SLOWER = "slower"
    UNKNOWN = "could not judge"
    LESS_EXACT = "less exact"
    CHANGED = "results changed"
    FIX = "fixes a fault"
    FINE = "fine"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


class KernelBench(Record):
    # Or a model's type, or a file of wrappers, helpers or a backend, by its path in the package.
    kernel: str
    change: Change
    verification: Verification | None = None
    # Of a model: the ways in which a tiny one was patched and used.
    trials: int = 0
    # Where its results are off, or don't repeat, by what rounding explains.
    lapses: list[str] = []
    # Where they differ from the base's because that is wrong, and where nothing says which is right.
    fixes: list[str] = []
    changes: list[str] = []
    cells: list[Cell] = []
    # A new kernel's times.
    side_by_side: SideBySide | None = None
    # Shapes that only the head fails to run, and trials of a model that only the head fails.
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
        # The time of a wrong base is no bar for its fix.
        cells = [] if self.fixes else self.cells
        findings = {
            Verdict.SLOWER: worst_first(cells, Finding.WORSE),
            Verdict.UNKNOWN: self.obstacles or worst_first(cells, Finding.UNSURE),
            Verdict.LESS_EXACT: self.lapses,
            Verdict.CHANGED: self.changes,
            Verdict.FIX: self.fixes,
        }
        return next((verdict for verdict, found in findings.items() if found), Verdict.FINE)


class Bench(Record):
    version: Literal[1] = 1
    base: str
    head: str
    # None if no GPU was used.
    machine: Machine | None = None
    kernels: list[KernelBench] = []
    # What is wrong with the package as a whole, such as an import that fails.
    faults: list[str] = []
    # The names that users could import at the base, and no longer can.
    withdrawn: list[str] = []
    # By path: why a changed file, or a part of it, didn't run.
    not_covered: dict[str, str] = {}
    # The changed files that the repository lists as needing no judging, and those that no named kernel runs.
    exempt: list[str] = []
    left_out: list[str] = []
    # The kernels still to come, in a record that was saved on the way or that a fault has ended.
    unfinished: list[str] = []
    notes: list[str] = []

    @property
    def verdict(self) -> Verdict:
        own = Verdict.WRONG if self.faults else Verdict.UNKNOWN if self.not_covered or self.unfinished else Verdict.FINE
        return min(
            [own, *[Verdict.CHANGED] * bool(self.withdrawn), *(each.verdict for each in self.kernels)],
            key=lambda verdict: verdict.rank,
        )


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
    # The watched steps that were measured at the head, by their names among the kernels.
    steps: dict[str, MeasuredStep] = {}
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
