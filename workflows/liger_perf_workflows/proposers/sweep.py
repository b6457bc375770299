"""The launch-settings sweep: tries every candidate at every shape, then offers the best clauses one by one."""

from collections.abc import Iterator
from dataclasses import dataclass

from liger_perf_workflows.cases import Case
from liger_perf_workflows.experiments import TRIAL_VARIABLE, Sweep, SweepPlan
from liger_perf_workflows.guardrails import OTHER_METRIC_LIMIT
from liger_perf_workflows.lab import ExperimentFailed, Lab
from liger_perf_workflows.measurement import Launch, Measurement, Reading
from liger_perf_workflows.optimize.notebook import Notebook
from liger_perf_workflows.optimize.records import Variant
from liger_perf_workflows.patch import editable_files
from liger_perf_workflows.proposers.launch_settings import wording
from liger_perf_workflows.proposers.launch_settings.candidates import Setting, candidates, original_value
from liger_perf_workflows.proposers.launch_settings.edit import Branch, Edit, write_back
from liger_perf_workflows.proposers.launch_settings.fit import Clause, Table
from liger_perf_workflows.proposers.launch_settings.sites import Site, find_sites
from liger_perf_workflows.ratios import gain, memory_saving, speedup
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Pass

# The shapes outside the regime together count this much beside it: enough to take a clear gain there.
_WEIGHT_OF_OTHERS = 0.25
# A setting that slows a shape by more than this is never applied there.
_HARM = 0.02

Trial = tuple[Site, Setting]


class LaunchSweep:
    name = "launch-settings sweep"

    def propose(self, lab: Lab, notebook: Notebook) -> Iterator[Variant]:
        if (swept := _sweep(lab, notebook)) is None:
            return
        kept: list[Clause] = []
        tried: set[Trial] = set()
        while clause := swept.table.best_addition(kept, tried):
            # The best clause is judged whatever it promises, so that the table shows what settings can do.
            if (kept or tried) and swept.table.worth(kept, clause) <= 0:
                return
            clauses = swept.table.extended(kept, clause)
            variant = swept.variant(notebook, self.name, clauses)
            yield variant
            if notebook.comparison.leader == variant.name:
                kept = clauses
            else:
                tried.add((clause.site, clause.setting))


@dataclass(frozen=True)
class _Swept:
    sources: dict[str, str]
    table: Table
    readings: dict[Trial, dict[int, Reading]]

    def variant(self, notebook: Notebook, proposer: str, clauses: list[Clause]) -> Variant:
        machine = notebook.comparison.machine
        edits, technique = [], []
        for site in dict.fromkeys(clause.site for clause in clauses):
            ordered = _in_reading_order([clause for clause in clauses if clause.site is site])
            technique.append(", else ".join(map(wording.change, ordered)))
            branches = [
                Branch(
                    wording.shape_condition(each), each.setting, wording.comments(each, *self._launches(each), machine)
                )
                for each in ordered
            ]
            edits.append(Edit(site, wording.gpu_condition(site, machine) or "", branches))
        newest, leader = clauses[-1], notebook.standing.leader
        builds_on_leader = leader is not None and len(clauses) > 1
        label = self.table.cases[self._showcase(newest)].label
        return Variant(
            name=notebook.next_name,
            proposer=proposer,
            technique="; ".join(technique),
            hypothesis=(f"Builds on {leader.name}. " if leader and builds_on_leader else "")
            + wording.hypothesis(newest, *self._launches(newest), label),
            patch=write_back(self.sources, edits),
            witnesses=[self._witness(clauses, clause) for clause in clauses],
        )

    def _showcase(self, clause: Clause) -> int:
        gains = self.table.gains[clause.site, clause.setting]
        return max(clause.covers, key=lambda index: self.table.weights[index] * gains[index])

    def _launches(self, clause: Clause) -> tuple[Launch, Launch]:
        index = self._showcase(clause)
        before, tuned = clause.site.launches[index], self.readings[clause.site, clause.setting][index]
        return before, next(
            each for each in tuned.launches if (each.name, each.in_pass) == (before.name, before.in_pass)
        )

    def _witness(self, clauses: list[Clause], clause: Clause) -> int:
        reached = [index for index, each in self.table.applied(clauses, clause.site).items() if each == clause]
        return min(reached, key=lambda index: self.table.cases[index].main.elements)


def _in_reading_order(clauses: list[Clause]) -> list[Clause]:
    """A later clause overrides an earlier one, so it is tested first; where none overlap, narrow widths lead."""
    if sum(len(clause.covers) for clause in clauses) > len({index for clause in clauses for index in clause.covers}):
        return clauses[::-1]
    return sorted(clauses, key=lambda clause: clause.widths.above if clause.widths else 0)


def _sweep(lab: Lab, notebook: Notebook) -> _Swept | None:
    request, comparison = notebook.request, notebook.comparison
    cases = comparison.shapes.every
    sources = {path: lab.read(path) for path in editable_files(request.kernel) if lab.files(path)}
    sites = find_sites(sources, [comparison.traces.of(case) for case in cases], request.scope.timed_pass)
    sites = [site for site in sites if wording.gpu_condition(site, comparison.machine)]
    # For each trial and case, the setting that has to run: without the knobs that it leaves as they are.
    wanted: dict[Trial, dict[int, Setting]] = {}
    for site in sites:
        for index, launch in site.launches.items():
            for setting in candidates(site, launch):
                changes = tuple((kind, value) for kind, value in setting if value != original_value(site, launch, kind))
                wanted.setdefault((site, setting), {})[index] = changes
    runs = [(site, changes) for (site, _), by_case in wanted.items() for changes in by_case.values() if changes]
    numbers = {trial: number for number, trial in enumerate(dict.fromkeys(runs), start=1)}
    if not numbers:
        notebook.note("The sweep found no Triton launch in the kernel's own files whose settings it can change.")
        return None

    # The sweep runs the very code that an edit would write, behind another condition.
    branches: dict[Site, list[Branch]] = {}
    for (site, setting), number in numbers.items():
        branches.setdefault(site, []).append(Branch(f"{TRIAL_VARIABLE} == {number}", setting))
    tunable = write_back(sources, [Edit(site, "", its) for site, its in branches.items()])
    trials: list[set[int]] = [{0} for _ in cases]
    for (site, _), by_case in wanted.items():
        for index, changes in by_case.items():
            trials[index].add(numbers.get((site, changes), 0))
    plans = [SweepPlan(case=case, trials=sorted(its)) for case, its in zip(cases, trials, strict=True)]
    try:
        results = lab.run(Sweep(kernel=request.kernel, patch=tunable, plans=plans)).plans
    except ExperimentFailed as failure:
        raise Refusal(f"The sweep failed. {failure}") from failure
    ran = sum(len(result) - 1 for result in results)
    notebook.note(f"The sweep tried {len(numbers)} settings in {ran} runs over {len(cases)} shapes.")

    readings = {
        (site, setting): {
            index: results[index][number]
            for index, changes in by_case.items()
            if (number := numbers.get((site, changes), 0)) in results[index]
        }
        for (site, setting), by_case in wanted.items()
    }
    notebook.attach("sweep.csv", _as_csv(cases, numbers, results))
    return _Swept(sources, _tabulate(notebook, readings, [result[0] for result in results]), readings)


def _tabulate(notebook: Notebook, readings: dict[Trial, dict[int, Reading]], originals: list[Reading]) -> Table:
    shapes, request = notebook.comparison.shapes, notebook.request
    gains: dict[Trial, dict[int, float]] = {}
    for trial, by_case in readings.items():
        gains[trial] = {}
        for index, reading in by_case.items():
            original = originals[index]
            measured = Measurement(case=shapes.every[index], original=original, control=original, variant=reading)
            slower, larger = speedup(measured, trial[0].in_pass).worse_by, memory_saving(measured).worse_by
            if slower <= _HARM and larger <= OTHER_METRIC_LIMIT:
                gains[trial][index] = gain(measured, request).log
    weights = [1 / len(shapes.regime)] * len(shapes.regime)
    weights += [_WEIGHT_OF_OTHERS / len(shapes.others) for _ in shapes.others]
    return Table(shapes.every, weights, gains)


def _as_csv(cases: list[Case], numbers: dict[Trial, int], results: list[dict[int, Reading]]) -> str:
    names = {number: wording.setting_name(*trial) for trial, number in numbers.items()} | {0: "original"}
    lines = ["shape,setting,forward_us,backward_us,peak_bytes"]
    for case, result in zip(cases, results, strict=True):
        for number, reading in sorted(result.items()):
            times = [f"{reading.cost(each):.1f}" if reading.timed else "" for each in (Pass.FORWARD, Pass.BACKWARD)]
            lines.append(",".join([case.label, names[number], *times, str(reading.peak_bytes)]))
    return "\n".join(lines) + "\n"
