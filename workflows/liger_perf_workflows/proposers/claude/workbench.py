"""Carries out a model's tool calls. Its drafts run in the lab's sandbox, and only once their source has passed."""

from dataclasses import dataclass

from liger_perf_workflows.cases.case import Case, Casebook
from liger_perf_workflows.judging import verification, wording
from liger_perf_workflows.judging.speed.guardrails import breaches, measure_and_confirm
from liger_perf_workflows.judging.stress.plan import smoke_cases
from liger_perf_workflows.judging.verification import Rightness
from liger_perf_workflows.lab.experiments import ReadCounters, Sweep, SweepPlan, Trace
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab, StyleFailed
from liger_perf_workflows.llm.agent import BadCall, Tool
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.proposers.claude import figures, tools
from liger_perf_workflows.proposers.claude.editing import edited
from liger_perf_workflows.proposers.claude.reading import shown
from liger_perf_workflows.request import Pass
from liger_perf_workflows.search.base import base_on
from liger_perf_workflows.search.confinement import odd_threshold
from liger_perf_workflows.search.diagnosis import findings
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.proposer import spread_witnesses
from liger_perf_workflows.search.records import Draft
from liger_perf_workflows.search.reports import tables

_UNTIMED = "This runner has no GPU, so nothing was timed."


@dataclass(frozen=True)
class Workbench:
    lab: Lab
    notebook: Notebook
    casebook: Casebook

    def perform(self, call: Tool) -> str:
        try:
            return figures.plain(self._perform(call)).strip()
        except (ExperimentFailed, StyleFailed, OSError) as failure:
            raise BadCall(str(failure)) from failure

    def draft(self, name: str) -> Draft:
        drafts = self.notebook.search_record.drafts
        if name not in drafts:
            raise BadCall(f"There is no draft `{name[:40]}`. There are: {', '.join(drafts) or 'none'}.")
        return drafts[name]

    def _perform(self, call: Tool) -> str:
        match call:
            case tools.Read():
                return shown(call, self.lab, self._patch(call.version).sources)
            case tools.Edit():
                return self._edit(call)
            case tools.Compile():
                return self._compile(self._runnable(call.version))
            case tools.Verify():
                return self._verify(call.version, self._runnable(call.version))
            case tools.Time():
                return self._time(call.version, self._runnable(call.version))
            case tools.Profile():
                return self._profile(self._runnable(call.version))
        raise NotImplementedError(call.name)

    @property
    def _kernel(self) -> str:
        return self.notebook.request.kernel

    @property
    def _witnesses(self) -> list[Case]:
        shapes = self.notebook.search_record.shapes
        return [shapes.every[index] for index in spread_witnesses(shapes)]

    def _patch(self, name: str) -> Patch:
        record = self.notebook.search_record
        patches = {tools.ORIGINAL: Patch(files={})} | {each.name: each.patch for each in record.variants}
        patches |= {name: draft.patch for name, draft in record.drafts.items()}
        if name not in patches:
            raise BadCall(f"There is no version `{name[:40]}`. There are: {', '.join(patches)}.")
        return patches[name]

    def _note(self, name: str, **findings: object) -> None:
        if draft := self.notebook.search_record.drafts.get(name):
            self.notebook.keep_draft(name, draft.model_copy(update=findings))

    def _objection(self, patch: Patch) -> str:
        return verification.objection(self.lab, self._kernel, patch) or odd_threshold(patch)

    def _runnable(self, name: str) -> Patch:
        if objection := self._objection(patch := self._patch(name)):
            raise BadCall(f"`{name}` may not run. {objection}")
        return patch

    def _edit(self, call: tools.Edit) -> str:
        drafts, original = self.notebook.search_record.drafts, base_on(self.lab, self.notebook, None)
        patch = original.patch_to(edited(original.originals | self._patch(call.base).sources, call.replacements))
        try:
            objection = self._objection(patch := self.lab.restyle(patch))
        except StyleFailed as failure:
            objection = str(failure)
        if not patch.diff:
            raise BadCall("The replacements leave the original as it is.")
        if twin := next((name for name, each in drafts.items() if each.patch == patch), None):
            raise BadCall(f"That is the same code as draft `{twin}`, so no new one was made.")
        self.notebook.keep_draft(name := f"d{len(drafts) + 1}", Draft(patch=patch, technique=call.technique))
        verdict = f"As it is, it would be rejected. {objection}" if objection else "Its source keeps the rules."
        return f"That is draft `{name}`, with {patch.lines_changed} lines changed from the original. {verdict}"

    def _compile(self, patch: Patch) -> str:
        cases = figures.one_for_each_width(self.notebook.ranking)
        plans = [SweepPlan(case=case, trials=[0]) for case in cases]
        readings = self.lab.run(Sweep(kernel=self._kernel, patch=patch, plans=plans, rounds=0)).plans
        return "\n\n".join(figures.about_kernels(case, its[0]) for case, its in zip(cases, readings, strict=True))

    def _verify(self, name: str, patch: Patch) -> str:
        record = self.notebook.search_record
        found = verification.verify_fully(self.lab, self._kernel, patch, self._witnesses, record.shapes, self.casebook)
        if found.verdict is not Rightness.RIGHT:
            gaps = [f"- No case {gap}." for gap in found.gaps[1:] if found.verdict is Rightness.UNKNOWN]
            return "\n".join([f"{found.verdict.capitalize()}. {found.reason}", *gaps])
        self._note(name, is_right=True)
        return f"Right, on {wording.counted(found.cases, 'case')}."

    def _time(self, name: str, patch: Patch) -> str:
        record, request = self.notebook.search_record, self.notebook.request
        cases = smoke_cases(self._witnesses, record.shapes, self.casebook, record.machine)
        if (smoke := verification.smoke_test(self.lab, self._kernel, patch, cases)).verdict is Rightness.WRONG:
            return f"It was not timed, since it is wrong. {smoke.reason}"
        measured = measure_and_confirm(self.lab, patch, record.shapes, request)
        broken = [f"- {breach}" for each in measured for breach in breaches(each, request)]
        gain, leader = self.notebook.ranking.gain, self.notebook.ranking.leader
        self._note(name, gain=0 if broken else gain(measured).value)
        beside = f"; {leader.name} gains {wording.times(gain(leader.measurements))}" if leader else ""
        gains = f"By the job's goal it gains {wording.times_with_interval(gain(measured))}{beside}."
        return figures.plain(
            _UNTIMED if record.machine.simulated else gains,
            tables.before_and_after(measured, request.scope.timed_pass),
            "\n".join(["It breaks guardrails:", *broken]) if broken else "It keeps every guardrail.",
        )

    def _profile(self, patch: Patch) -> str:
        record = self.notebook.search_record
        case = record.shapes.headline
        traces = self.lab.run(Trace(kernel=self._kernel, patch=patch, cases=[case]))
        if traces.failures:
            raise BadCall(f"It fails at {case.label}. {traces.failures[case.label]}")
        reading = traces.of(case).reading
        found = findings(record.model_copy(update={"traces": traces}), self.notebook.request.scope.timed_pass)
        parts = [figures.about_kernels(case, reading), *dict.fromkeys(wording.sentence(each.problem) for each in found)]
        if record.machine.simulated:
            return figures.plain(*parts, _UNTIMED)
        for which in (Pass.FORWARD, Pass.BACKWARD):
            times = map(wording.microseconds, (reading.cost(which), traces.limit_us(case, which)))
            parts.append("{} takes {}, and its limit is {}.".format(which.capitalize(), *times))
        try:
            counters = self.lab.run(ReadCounters(kernel=self._kernel, patch=patch, cases=[case]))
        except ExperimentFailed as failure:
            return figures.plain(*parts, f"The hardware's counters could not be read. {failure}")
        for kernel, shares in counters.by_kernel.items():
            parts.append(f"`{kernel}`, in % of peak: {', '.join(f'{name} {its:.0f}' for name, its in shares.items())}.")
        return figures.plain(*parts)
