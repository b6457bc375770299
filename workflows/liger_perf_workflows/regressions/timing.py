"""Times another commit against a lab's own, on one kernel."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from liger_perf_workflows.cases.case import Case, Casebook
from liger_perf_workflows.cases.twist import Twist
from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.calls.timed_shapes import Shapes, choose_shapes
from liger_perf_workflows.judging.preflight import check_family
from liger_perf_workflows.judging.speed.cells import TIMED_CELLS_PER_CASE, Cell, cells_of, confirmed, key_of
from liger_perf_workflows.judging.wording import throttling
from liger_perf_workflows.lab.experiments import Measure
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.liger.affected_kernels import Sources, code_digest
from liger_perf_workflows.options.kernel_requests import KernelRequest
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.regressions.commit_patches import can_take, patch_between, sources_of

FIRST_ROUNDS, CONFIRMING_ROUNDS = 24, 96


class NotComparable(Refusal):
    """No call that was recorded at the base can be made at the head."""


class Timing(Record):
    cells: list[Cell] = []
    # The shapes that the base runs and the head doesn't, each with the cause.
    failures: list[str] = []
    notes: list[str] = []


class Timed(Protocol):
    """What is timed across commits: a kernel, or a training step. The lab's commit is the base."""

    @property
    def lab(self) -> Lab: ...
    @property
    def kernel(self) -> str: ...
    @property
    def sources(self) -> Sources: ...

    def against(self, head: Sources) -> Timing: ...

    def again(self, head: Sources, cells: list[Cell], rounds: int) -> list[Cell]:
        """These, and maybe others that are measured with them."""

    def code_digest(self, sources: Sources) -> str:
        """Equal for two commits in which it runs the same code."""


@dataclass
class Subject:
    """One kernel at the lab's commit, which is the base, with the calls that were recorded there."""

    lab: Lab
    kernel: str
    request: KernelRequest
    # Intervals are widened for the cells of this many kernels.
    among: int = 1
    # In a file of wrappers or a backend: what to record the calls of.
    ops: list[str] | None = None
    # Why the base can't run a case, by its identity.
    unrunnable: dict[str, str] = field(default_factory=dict)

    @cached_property
    def sources(self) -> Sources:
        return sources_of(self.lab)

    @cached_property
    def casebook(self) -> Casebook:
        check_family(self.lab.machine(self.kernel), self.request.gpu)
        return record_casebook(self.lab, self.kernel, self.ops)

    @cached_property
    def shapes(self) -> Shapes:
        return choose_shapes(self.casebook, self.request)

    @cached_property
    def cases(self) -> list[Case]:
        # One shape under torch.compile, which takes seconds for each.
        compiled = self.shapes.headline.marked(Twist.COMPILED)
        return [*self.shapes.every, *[compiled] * (not self.lab.machine(self.kernel).simulated)]

    def patch_to(self, head: Sources) -> Patch:
        if not all(can_take(self.sources, head, self.kernel, case) for case in self.shapes.regime):
            op = self.shapes.headline.op
            raise NotComparable(f"`{op}` is gone or takes other arguments, so the base's calls can't be made.")
        return patch_between(self.sources, head)

    def code_digest(self, sources: Sources) -> str:
        return code_digest(sources, self.kernel)

    def again(self, head: Sources, cells: list[Cell], rounds: int) -> list[Cell]:
        cases = [case for case in self.cases if any(key_of(case, cell.metric) == cell.key for cell in cells)]
        return self._measure(self.patch_to(head), cases, rounds)

    def against(self, head: Sources, persist: bool = True) -> Timing:
        """Whatever may be worse is measured again, for longer, in a new process."""
        patch, failures = self.patch_to(head), list[str]()
        measurements = []
        # Apart, so that a crash of torch.compile doesn't cost the eager figures.
        for compiled in (False, True):
            if cases := [case for case in self.cases if case.is_compiled == compiled]:
                measurements += self._whatever_runs(patch, cases, failures, persist)
        cells = {cell.key: cell for cell in self._cells(measurements)}
        doubted = [each for each in measurements if any(cell.in_doubt for cell in self._cells([each]))]
        if doubted:
            for second in self._measure(patch, [each.case for each in doubted], CONFIRMING_ROUNDS):
                cells[second.key] = confirmed(cells[second.key], second)
        notes = [*self.unrunnable.values(), *throttling(each.variant for each in measurements)]
        return Timing(cells=list(cells.values()), failures=failures, notes=notes)

    def _measure(self, patch: Patch, cases: list[Case], rounds: int) -> list[Cell]:
        return self._cells(self._run(patch, cases, rounds))

    def _cells(self, measurements: list[Measurement]) -> list[Cell]:
        comparisons = self.among * len(self.cases) * TIMED_CELLS_PER_CASE
        return [cell for each in measurements for cell in cells_of(each, comparisons)]

    def _run(self, patch: Patch | None, cases: list[Case], rounds: int = FIRST_ROUNDS) -> list[Measurement]:
        return self.lab.run(Measure(kernel=self.kernel, patch=patch, cases=cases, rounds=rounds)).cases

    def _whatever_runs(self, patch: Patch, cases: list[Case], failures: list[str], persist: bool) -> list[Measurement]:
        if not (cases := [case for case in cases if case.identity not in self.unrunnable]):
            return []
        try:
            return self._run(patch, cases)
        except ExperimentFailed as failure:
            cause = str(failure)
        if not persist:
            failures.append(cause)
            return []
        if len(cases) > 1:
            halves = cases[: len(cases) // 2], cases[len(cases) // 2 :]
            # After the head's first failure, finding each further one isn't worth a process.
            return [each for half in halves for each in self._whatever_runs(patch, half, failures, not failures)]
        name = cases[0].label + " under torch.compile" * cases[0].is_compiled
        try:
            self._run(None, cases, rounds=2)
        except ExperimentFailed as failure:
            self.unrunnable[cases[0].identity] = f"The base can't run {name}, which is left out. {failure}"
        else:
            failures.append(f"At {name}: {cause}")
        return []
