"""What a sweep found, as a patch and in words."""

from collections.abc import Sequence
from dataclasses import dataclass

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.lab.readings import Launch
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.proposers.launch_settings import wording
from liger_perf_workflows.proposers.launch_settings.edit import Branch, Edit, write_back
from liger_perf_workflows.proposers.launch_settings.fit import Clause, Table
from liger_perf_workflows.proposers.launch_settings.trials import Trials
from liger_perf_workflows.request import Pass
from liger_perf_workflows.revision import Change
from liger_perf_workflows.source.gpu_checks import gpu_condition


@dataclass(frozen=True)
class Swept:
    trials: Trials
    table: Table

    @classmethod
    def of(cls, lab: Lab, trials: Trials, heats: Sequence[int]) -> "Swept":
        return cls(trials, trials.run(lab, heats))

    @property
    def csv(self) -> str:
        return "\n".join(["shape,setting,forward_us,backward_us,peak_bytes,rounds", *self.trials.log]) + "\n"

    def patch(self, clauses: list[Clause]) -> Patch:
        machine, edits = self.trials.machine, []
        for ordered in _by_site(clauses):
            branches = [
                Branch(
                    wording.shape_condition(each), each.setting, wording.comments(each, *self._launches(each), machine)
                )
                for each in ordered
            ]
            edits.append(Edit(ordered[0].site, gpu_condition(machine, ordered[0].site.tensor_name) or "", branches))
        return write_back(self.trials.sources, edits)

    def changes(self, clauses: list[Clause]) -> list[Change]:
        return [
            Change(key=its[0].site.key, words=", else ".join(map(wording.change, its))) for its in _by_site(clauses)
        ]

    def hypothesis(self, clause: Clause) -> str:
        return wording.hypothesis(clause, *self._launches(clause), self.table.cases[self._showcase(clause)].label)

    def witnesses(self, clauses: list[Clause]) -> list[Case]:
        """For each clause, the smallest case that reaches it."""
        reached = [[i for i, each in self.table.applied(clauses, its.site).items() if each == its] for its in clauses]
        return [min((self.table.cases[i] for i in indices), key=lambda case: case.main.elements) for indices in reached]

    def expected(self, clauses: list[Clause], index: int, which: Pass) -> tuple[float, int]:
        """A case's cost and peak memory with those clauses. Each site was measured alone."""
        untuned = self.trials.traces[index].reading
        cost, peak = untuned.cost(which), untuned.peak_bytes
        for site in {clause.site for clause in clauses if which in (Pass.FULL, clause.site.in_pass)}:
            if clause := self.table.applied(clauses, site).get(index):
                measured = self.trials.measured[site, clause.setting][index]
                cost += measured.variant.cost(site.in_pass) - measured.original.cost(site.in_pass)
                peak += measured.variant.peak_bytes - measured.original.peak_bytes
        return cost, peak

    def _showcase(self, clause: Clause) -> int:
        gains = self.table.gains[clause.site, clause.setting]
        return max(clause.covers, key=lambda index: self.table.weights[index] * gains[index])

    def _launches(self, clause: Clause) -> tuple[Launch, Launch]:
        index = self._showcase(clause)
        before, tuned = clause.site.launches[index], self.trials.measured[clause.site, clause.setting][index].variant
        alike = [each for each in tuned.launches if (each.name, each.in_pass) == (before.name, before.in_pass)]
        # A setting may split one launch into several, and the heaviest is the one to compare.
        return before, max(alike, key=lambda each: each.registers)


def _by_site(clauses: list[Clause]) -> list[list[Clause]]:
    sites = dict.fromkeys(clause.site for clause in clauses)
    return [_in_reading_order([clause for clause in clauses if clause.site is site]) for site in sites]


def _in_reading_order(clauses: list[Clause]) -> list[Clause]:
    """A later clause overrides an earlier one, so it is tested first; where none overlap, narrow widths lead."""
    if sum(len(clause.covers) for clause in clauses) > len({index for clause in clauses for index in clause.covers}):
        return clauses[::-1]
    return sorted(clauses, key=lambda clause: clause.widths.above if clause.widths else 0)
