"""A head's results on one kernel or file: against the base's, and against PyTorch where the base has none."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from liger_perf_workflows.cases.case import Case, Casebook
from liger_perf_workflows.cases.twist import Twist
from liger_perf_workflows.coverage.places import Place
from liger_perf_workflows.judging.calls.recording import NoCalls, record_casebook
from liger_perf_workflows.judging.calls.sizing import Sizing
from liger_perf_workflows.judging.calls.timed_shapes import choose_shapes
from liger_perf_workflows.judging.inquiry import Inquiry
from liger_perf_workflows.judging.stress.plan import Plan
from liger_perf_workflows.judging.verification import at
from liger_perf_workflows.lab.experiments import Baseline, CaseCheck, Difference, PreviewCases
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.dependents import tests_calling
from liger_perf_workflows.liger.name_graph import Name
from liger_perf_workflows.liger.paths import is_module, locate
from liger_perf_workflows.options.kernel_requests import KernelRequest
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.regressions.bench.changed_calls import CallChanges, call_changes
from liger_perf_workflows.regressions.bench.scope import Scope, Unit
from liger_perf_workflows.regressions.commit_patches import can_take
from liger_perf_workflows.regressions.timing import Subject


@dataclass
class Results:
    scope: Scope
    unit: Unit
    head_lab: Lab
    request: KernelRequest
    # The change's places that haven't run yet, by number. Those that run here are taken out.
    unreached: dict[int, Place]
    # Each flag that the head gives up, with an op that is wrong with it at the base. Kernels add to it.
    given_up: set[tuple[str, Name]]
    checks: list[CaseCheck] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def at_the_head(self) -> Casebook | None:
        entries = self.unit.entries if is_module(self.unit.name) else None
        with suppress(NoCalls):
            return record_casebook(self.head_lab, self.unit.name, entries)
        return None

    def against_the_base(self, subject: Subject) -> None:
        lab, name, base, head = subject.lab, self.unit.name, self.scope.base.by_path, self.scope.head.by_path
        changes, casebook = self._call_changes(subject), subject.casebook
        dropped = self._withdrawn_and_wrong(subject, changes)
        tests = [case for case in (*casebook.tests, *changes.added) if case not in dropped]
        plan = self._plan(lab, casebook.model_copy(update={"tests": tests}))

        def takeable(cases: list[Case]) -> list[Case]:
            return [case for case in cases if can_take(base, head, name, case)]

        inquiry = self._inquiry(lab, self._own_places())
        inquiry.run(name, takeable(plan.cases))
        inquiry.run_past_a_chunk(name, takeable(plan.taller))
        inquiry.run_spares(name, takeable(plan.spares(inquiry.gaps)))
        inquiry.force_the_other_ways()
        self._take(inquiry)
        if any(check.original_failure and check.case.is_compiled for check in self.checks):
            # There is then no proof that what would be timed is right.
            note = "The base fails under torch.compile, which is left out."
            subject.unrunnable |= {case.identity: note for case in subject.cases if case.is_compiled}
        if changes.new and not inquiry.has_a_fault:
            self.against_pytorch(changes.new)

    def against_pytorch(self, calls: list[Case] | None = None) -> None:
        """On those of the head's calls, or on all. A call that no PyTorch version knows is left to the tests."""
        if (casebook := self.at_the_head) is None:
            return
        plan = self._plan(self.head_lab, casebook.model_copy(update={"tests": calls or casebook.tests}))
        sources = {call.source for call in calls or casebook.every}
        places = {number: place for number, place in self._own_places().items() if not place.is_removed}
        inquiry = self._inquiry(self.head_lab, places, Baseline.PYTORCH)
        inquiry.run(self.unit.name, [case for case in plan.cases if case.source in sources and not case.is_huge])
        if any(not check.original_failure for check in inquiry.checks):
            inquiry.run_spares(self.unit.name, plan.spares(inquiry.gaps))
            inquiry.force_the_other_ways()
        inquiry.checks = [check for check in inquiry.checks if not check.original_failure]
        self._take(inquiry)

    def findings(self) -> dict[str, list[str]]:
        """One of each kind for each result, as `KernelBench` takes them."""
        mended = {check.case.source for check in self.checks if check.fixes}
        # Where a call is mended, its results move in the cases made from it that nothing can decide too.
        others = [c for c in self.checks if not mended or not (c.case.source in mended or c.case.is_speculative)]
        changes = _first_of_each((check.case, each) for check in others for each in check.changes)
        # If the two agree in fp32, the base's fp32 results are the truth for 16 bits.
        drifts = [(check.case, each) for check in others for each in check.drifts if not changes]
        # A near miss of results that are meant to change is part of that.
        lapses = [
            (c.case, each)
            for c in self.checks
            for each in c.lapses
            if not each.is_a_distance or (c in others and not changes)
        ]
        fixes = _first_of_each((check.case, each) for check in self.checks for each in check.fixes)
        return {"fixes": fixes, "changes": changes, "lapses": _first_of_each([*lapses, *drifts])}

    def _call_changes(self, subject: Subject) -> CallChanges:
        lab, head_lab, name = subject.lab, self.head_lab, self.unit.name
        files = tests_calling(head_lab, name, self.unit.entries)
        are_the_same = all(lab.files(file) and lab.read(file) == head_lab.read(file) for file in files)
        if are_the_same or self.at_the_head is None:
            return CallChanges()
        old, now = subject.casebook.tests, self.at_the_head.tests
        changes = call_changes(name, self.scope.base.by_path, self.scope.head.by_path, old, now)
        sizing = Sizing(lab.machine(name), subject.casebook)
        (base_alone := Inquiry(lab, Patch(files={}), {})).run(
            name, [sizing.typed(sizing.light(c)) for c in changes.added]
        )
        # What the base refuses, and its tests never asked of it, is a new feature.
        refused = {check.case.source for check in base_alone.checks if check.original_failure}
        changes.new += [call for call in now if call.source in refused]
        changes.added = [call for call in changes.added if call.source not in refused]
        return changes

    def _withdrawn_and_wrong(self, subject: Subject, changes: CallChanges) -> list[Case]:
        """A head may give up a flag on which the base was wrong anyway, in the op and in what wraps it."""
        lab, name, dropped = subject.lab, self.unit.name, list[Case]()
        sizing = Sizing(lab.machine(name), subject.casebook)
        for flag, calls in changes.withdrawn.items():
            light = [sizing.typed(sizing.light(call)) for call in calls]
            if not is_module(name):
                base_alone = Inquiry(lab, Patch(files={}), {}, whole_commit=True, baseline=Baseline.PYTORCH)
                base_alone.run(name, [call for call in light if not call.is_invented])
                self.given_up |= {(flag, (locate(name, lab).main, call.op)) for call in calls if base_alone.has_a_fault}
            if any(flag == its and op in self.unit.runs for its, op in self.given_up):
                self.notes.append(f"The head's tests give up `{flag}`, so it is left out. The base is wrong with it.")
                dropped += calls
                self._excuse_what_is_removed(lab, light)
        return dropped

    def _excuse_what_is_removed(self, lab: Lab, cases: list[Case]) -> None:
        if removed := {number: place for number, place in self._own_places().items() if place.is_removed}:
            asked = PreviewCases(kernel=self.unit.name, patch=self.scope.patch, cases=cases, places=removed)
            for number in {number for each in lab.run(asked).cases if each for number in each.reached}:
                del self.unreached[number]

    def _plan(self, lab: Lab, casebook: Casebook) -> Plan:
        paths = {path for path, _ in self.unit.runs}
        own = Patch(files={path: change for path, change in self.scope.code.files.items() if path in paths})
        shapes, machine = choose_shapes(casebook, self.request), lab.machine(self.unit.name)
        return Plan([], shapes, casebook, machine, own, frozenset(self.unit.entries))

    def _own_places(self) -> dict[int, Place]:
        return {number: place for number, place in self.unreached.items() if self.unit.holds(place)}

    def _inquiry(self, lab: Lab, places: dict[int, Place], baseline: Baseline = Baseline.ORIGINAL) -> Inquiry:
        return Inquiry(lab, self.scope.patch, places, whole_commit=True, baseline=baseline)

    def _take(self, inquiry: Inquiry) -> None:
        self.checks += inquiry.checks
        for number in inquiry.reached:
            del self.unreached[number]


def _first_of_each(found: Iterable[tuple[Case, Difference]]) -> list[str]:
    first: dict[tuple[str, bool], str] = {}
    for case, finding in sorted(found, key=lambda each: len(each[0].without(Twist.SIZE).twists)):
        first.setdefault((finding.subject, finding.is_a_distance), at(case, finding.text))
    return list(first.values())
