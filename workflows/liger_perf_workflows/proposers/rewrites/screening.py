"""Finds the rewrites that pay, before any takes a variant's place in the budget.

Each is traced and swept at one or two shapes, on top of those kept so far, and is kept if its best settings beat
their best settings.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.experiments import Trace
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.lab.readings import CaseTrace, Launch
from liger_perf_workflows.options.kernel_requests import Goal
from liger_perf_workflows.proposers.launch_settings.field import WEIGHT_OF_OTHERS
from liger_perf_workflows.proposers.launch_settings.fit import Clause
from liger_perf_workflows.proposers.launch_settings.result import Swept
from liger_perf_workflows.proposers.launch_settings.trials import Trials
from liger_perf_workflows.proposers.rewrites.catalog import in_order_of
from liger_perf_workflows.proposers.rewrites.rule import Rule
from liger_perf_workflows.request import Pass
from liger_perf_workflows.revision import Change
from liger_perf_workflows.search.diagnosis import Cause, findings
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.source.op_files import Project

# As a log gain: above the noise of two sweeps, and enough to be worth a reviewer's time.
_LEAST_GAIN = 0.015
_NO_ROOM_LEFT = 0.95
_CLEARLY_FURTHER = 0.05
_SLOWED = 1.03
_HEATS = (7,)


@dataclass(frozen=True)
class Step:
    rule: Rule
    subject: str
    in_pass: Pass

    @property
    def technique(self) -> str:
        return f"{self.rule.technique} in {self.in_pass}"

    @property
    def change(self) -> Change:
        return Change(key=f"{self.rule.name} in {self.subject}", words=self.technique)

    def is_idle(self, clauses: list[Clause]) -> bool:
        """Whether those settings make no use of what it frees."""
        own = [each for each in clauses if any(its.name == self.subject for its in each.site.launches.values())]
        return self.rule.frees is not None and not any(self.rule.frees in dict(each.setting) for each in own)

    def applied_to(self, project: Project) -> Project | None:
        """None if an earlier rewrite has taken its pattern away."""
        rewrite = next((each for each in self.rule.rewrites(project) if each.subject == self.subject), None)
        return Project(rewrite.sources(project), project.others) if rewrite else None


@dataclass
class Screening:
    lab: Lab
    ranking: Ranking
    original: Project
    # What became of each rewrite that was tried.
    outcomes: list[str] = field(default_factory=list)

    def choose(self, project: Project) -> list[Step]:
        steps = [each for each in self._steps(project) if self.ranking.allows(each.change.key)]
        if not steps or (best := self._score(project)) is None:
            return []
        chosen: list[Step] = []
        # The peak may fall only once two buffers are gone, so a saving that shows nothing yet waits for the next.
        waiting: list[Step] = []
        has_paid = False
        for step in steps:
            if (rewritten := step.applied_to(project)) is None:
                continue
            if objection := project.objection_to(rewritten.sources):
                self.outcomes.append(f"{step.technique} (left out. {objection})")
                continue
            score = self._score(rewritten)
            self.outcomes.append(
                f"{step.technique} ({'failed' if score is None else f'{math.expm1(score - best):+.0%}'})"
            )
            if score is None or score <= best - _LEAST_GAIN:
                continue
            if score >= best + _LEAST_GAIN:
                chosen, waiting, project, best, has_paid = [*chosen, *waiting, step], [], rewritten, score, True
            elif self._saves_memory(step.rule):
                waiting, project = [*waiting, step], rewritten
            elif step.rule.saves_host_time:
                (waiting or chosen).append(step)
                project = rewritten
                # Only the variant's own timing can show a gain on the host.
                has_paid |= not waiting and self.ranking.reading(None, self.probes[0]).is_host_bound
        return chosen if has_paid else []

    def sweep(self, project: Project, cases: list[Case], weights: list[float], heats: tuple[int, ...]) -> Swept:
        request, search_record, patch = (
            self.ranking.request,
            self.ranking.search_record,
            self.original.patch_to(project.sources),
        )
        traces = (
            self.lab.run(Trace(kernel=request.kernel, patch=patch, cases=cases))
            if patch.files
            else search_record.traces
        )
        if failure := next((traces.failures[each.label] for each in cases if each.label in traces.failures), None):
            raise ExperimentFailed(failure)
        own = [traces.of(each) for each in cases]
        if request.goal is Goal.MEMORY:
            # No setting lowers the peak, but one may win back the time that a rewrite has cost.
            request, weights = request.model_copy(update={"goal": Goal.BALANCED}), [0] * len(own)
        weights = [max(weight, self._urgency(each)) for weight, each in zip(weights, own, strict=True)]
        trials = Trials(request, search_record.machine, project.sources, own, weights, self.ranking.allows)
        return Swept.of(self.lab, trials, heats if any(weights) else ())

    @cached_property
    def probes(self) -> list[Case]:
        """The headline shape, and one of another width if the leader is clearly further from its limit there."""
        shapes, ranking = self.ranking.search_record.shapes, self.ranking

        def share(case: Case) -> float:
            return ranking.share_of_limit(ranking.leader, case) or 1

        # The largest of each width, since few rows are far from the limit whatever the code.
        by_width = {case.width: case for case in sorted(shapes.every, key=lambda case: case.rows)}
        worst = min((by_width | {shapes.headline.width: shapes.headline}).values(), key=share)
        return (
            [shapes.headline, worst] if share(worst) < share(shapes.headline) - _CLEARLY_FURTHER else [shapes.headline]
        )

    def _urgency(self, trace: CaseTrace) -> float:
        """Where a rewrite has slowed a shape, a setting that mends it is worth its lines, however rare the shape."""
        which, original = self.ranking.request.scope.timed_pass, self.ranking.search_record.traces.of(trace.case)
        return WEIGHT_OF_OTHERS * (trace.reading.cost(which) > _SLOWED * original.reading.cost(which))

    def _score(self, project: Project) -> float | None:
        """The goal's log gain over the original, with the best settings. None if it can't run."""
        request, search_record = self.ranking.request, self.ranking.search_record
        judged = [case for group in search_record.shapes.judged for case in group]
        weights = [1 if each in judged else WEIGHT_OF_OTHERS for each in self.probes]
        try:
            swept = self.sweep(project, self.probes, weights, () if request.goal is Goal.MEMORY else _HEATS)
        except ExperimentFailed:
            return None
        clauses, which, score = swept.table.fitted(), request.scope.timed_pass, 0.0
        for index, case in enumerate(self.probes):
            original, (cost, peak) = search_record.traces.of(case).reading, swept.expected(clauses, index, which)
            time = math.log(original.cost(which) / cost) if cost > 0 and request.goal is not Goal.MEMORY else 0
            memory = math.log(original.peak_bytes / peak) if request.goal is not Goal.SPEED else 0
            score += weights[index] * (time + memory)
        return score

    def _steps(self, project: Project) -> Iterator[Step]:
        search_record, scope = self.ranking.search_record, self.ranking.request.scope.timed_pass
        launches = [each for case in self.probes for each in search_record.traces.of(case).reading.launches]
        kernels = {each.name for each in project.kernels}
        for rule in in_order_of(each.cause for each in findings(search_record, scope)):
            for rewrite in rule.rewrites(project):
                own = [each for each in launches if each.name == rewrite.subject]
                # The rules for code outside a launch rewrite backward.
                step = Step(rule, rewrite.subject, own[0].in_pass if own else Pass.BACKWARD)
                runs = bool(own) or rewrite.subject not in kernels
                if runs and scope in (Pass.FULL, step.in_pass) and self._is_called_for(step, own):
                    yield step

    def _saves_memory(self, rule: Rule) -> bool:
        return rule.saves_memory and self.ranking.request.goal is not Goal.SPEED

    def _is_called_for(self, step: Step, launches: list[Launch]) -> bool:
        ranking, spills = self.ranking, any(each.spill_bytes for each in launches)
        if self._saves_memory(step.rule) or ranking.request.goal is Goal.MEMORY:
            return self._saves_memory(step.rule)
        # A dry run can count spills, bytes and launches, and has no evidence for any other rewrite.
        if ranking.search_record.machine.simulated:
            return Cause.HELPER_PASSES in step.rule.answers or (spills and Cause.SPILLS in step.rule.answers)
        shares = [ranking.share_of_limit(ranking.leader, case, step.in_pass) or 0 for case in self.probes]
        return min(shares) < _NO_ROOM_LEFT and (spills or not step.rule.needs_spills)
