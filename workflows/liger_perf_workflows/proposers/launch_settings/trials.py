"""Runs every candidate at every shape, halves the field, and times the finalists afresh."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.judging.speed.guardrails import memory_limit
from liger_perf_workflows.judging.speed.ratios import gain, memory_saving, speedup
from liger_perf_workflows.lab.experiments import TRIAL_VARIABLE, Sweep, SweepPlan
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.lab.readings import CaseTrace, Measurement, Reading
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.proposers.launch_settings import wording
from liger_perf_workflows.proposers.launch_settings.candidates import Setting, candidates, original_value
from liger_perf_workflows.proposers.launch_settings.edit import Branch, Edit, write_back
from liger_perf_workflows.proposers.launch_settings.fit import Table
from liger_perf_workflows.proposers.launch_settings.sites import Site, find_sites
from liger_perf_workflows.request import Pass
from liger_perf_workflows.source.gpu_checks import gpu_condition

Trial = tuple[Site, Setting]

_FINALISTS_PER_SITE = 3
# A setting that slows a shape by more than this is never applied there.
_HARM = 0.02
_LEAST_SHARE_OF_THE_TIME = 0.03


@dataclass
class Trials:
    """The settings to try on some sources, and the latest measurement of each against those sources as they are."""

    request: SearchRequest
    machine: Machine
    sources: dict[str, str]
    # Of those sources, with the weight that each case has in the fit.
    traces: Sequence[CaseTrace]
    weights: list[float]
    # By a site's key.
    allows: Callable[[str], bool] = lambda key: True
    measured: dict[Trial, dict[int, Measurement]] = field(default_factory=dict)
    # A line of CSV for each reading of each heat.
    log: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        sites = find_sites(self.sources, list(self.traces), self.request.scope.timed_pass)
        sites = [each for each in sites if self.allows(each.key)]
        if self.machine.simulated:
            # The interpreter can seldom afford a case that reaches a bound on another size than the input's width.
            sites = [each if each.is_bound_by_width else replace(each, width_name=None) for each in sites]
        # For each trial and case, the setting that has to run: without the knobs that it leaves as they are.
        self._wanted: dict[Trial, dict[int, Setting]] = {}
        for site in (each for each in sites if gpu_condition(self.machine, each.tensor_name) and self._matters(each)):
            for index, launch in site.launches.items():
                for setting in candidates(site, launch, self.machine):
                    changes = tuple(each for each in setting if each[1] != original_value(site, launch, each[0]))
                    self._wanted.setdefault((site, setting), {})[index] = changes
        runs = [(site, its) for (site, _), by_case in self._wanted.items() for its in by_case.values() if its]
        self.numbers = {trial: number for number, trial in enumerate(dict.fromkeys(runs), start=1)}

    @property
    def cases(self) -> list[Case]:
        return [each.case for each in self.traces]

    def run(self, lab: Lab, heats: Sequence[int]) -> Table:
        """A dry run has one heat, since compiling again would say the same."""
        heats = heats[:1] if self.machine.simulated else heats
        entrants = {trial: list(by_case) for trial, by_case in self._wanted.items()} if self.numbers else {}
        for left, rounds in zip(reversed(range(len(heats))), heats, strict=True):
            self.measured = self._heat(lab, entrants, rounds) if entrants else {}
            if left:
                entrants = {trial: list(self.measured[trial]) for trial in self._survivors(is_final=left == 1)}
        return self._table()

    def _matters(self, site: Site) -> bool:
        if self.machine.simulated:
            # Spills are all that a setting changes of what a dry run counts.
            return any(each.spill_bytes for each in site.launches.values())

        def share(index: int) -> float:
            activities, name = self.traces[index].reading.activities, site.launches[index].name
            own = sum(each.us for each in activities if (each.name, each.in_pass) == (name, site.in_pass))
            return own / sum(each.us for each in activities) if own else 1

        return max(map(share, site.launches)) >= _LEAST_SHARE_OF_THE_TIME

    def _heat(self, lab: Lab, entrants: dict[Trial, list[int]], rounds: int) -> dict[Trial, dict[int, Measurement]]:
        def number(trial: Trial, index: int) -> int:
            return self.numbers.get((trial[0], self._wanted[trial][index]), 0)

        plans = [
            SweepPlan(
                case=case, trials=sorted({0, *(number(each, index) for each in entrants if index in entrants[each])})
            )
            for index, case in enumerate(self.cases)
        ]
        sweep = Sweep(kernel=self.request.kernel, patch=self._tunable(), plans=plans, rounds=rounds, skip_spills=True)
        results = lab.run(sweep).plans
        names = {number: wording.setting_name(*trial) for trial, number in self.numbers.items()} | {0: "original"}
        for case, result in zip(self.cases, results, strict=True):
            for its, reading in sorted(result.items()):
                times = [f"{reading.cost(each):.1f}" if reading.timed else "" for each in (Pass.FORWARD, Pass.BACKWARD)]
                self.log.append(",".join([case.label, names[its], *times, str(reading.peak_bytes), str(rounds)]))
        return {
            trial: {
                index: Measurement(
                    case=self.cases[index],
                    original=results[index][0],
                    control=results[index][0],
                    variant=_apart_from_products(tuned, results[index][0]),
                )
                for index in indices
                if (tuned := results[index].get(number(trial, index)))
            }
            for trial, indices in entrants.items()
        }

    def _tunable(self) -> Patch:
        """The very code that an edit would write, behind another condition."""
        branches: dict[Site, list[Branch]] = {}
        for (site, setting), number in self.numbers.items():
            branches.setdefault(site, []).append(Branch(f"{TRIAL_VARIABLE} == {number}", setting))
        tuned = write_back(self.sources, [Edit(site, "", its) for site, its in branches.items()])
        # A file with no site may still differ from the checkout's.
        return Patch(
            files={path: FileChange(before=its, after=its) for path, its in self.sources.items()} | tuned.files
        )

    def _survivors(self, is_final: bool) -> list[Trial]:
        """The best settings overall, the best at each shape, and those that the fit would use."""
        table = self._table()

        def promise(trial: Trial) -> float:
            return sum(self.weights[index] * its for index, its in table.gains[trial].items() if its > 0)

        kept = {(clause.site, clause.setting) for clause in table.fitted()}
        for site in {site for site, _ in self.measured}:
            ranked = sorted((trial for trial in self.measured if trial[0] is site), key=promise, reverse=True)
            for index in site.launches:
                here = {trial: table.gains[trial][index] for trial in ranked if index in table.gains[trial]}
                kept.update(sorted(here, key=here.__getitem__, reverse=True)[:1])
            kept.update(ranked[:_FINALISTS_PER_SITE])
            places = 0 if is_final else len(ranked) // 2 - len(kept.intersection(ranked))
            kept.update([trial for trial in ranked if trial not in kept][: max(places, 0)])
        return [trial for trial in self.measured if trial in kept]

    def _table(self) -> Table:
        gains = {
            trial: {
                index: gain(each, self.request).log
                for index, each in by_case.items()
                if speedup(each, trial[0].in_pass).worse_by <= _HARM
                and memory_saving(each).worse_by <= memory_limit(self.request)
                and not self._overtaxes_the_host(index, each)
            }
            for trial, by_case in self.measured.items()
        }
        return Table(self.cases, self.weights, gains)

    def _overtaxes_the_host(self, index: int, measured: Measurement) -> bool:
        """A sweep times only the GPU, but where the host is the slower, one more launch breaks the call's guardrail."""
        is_host_bound = self.traces[index].reading.is_host_bound
        return is_host_bound and len(measured.variant.launches) > len(measured.original.launches)


def _apart_from_products(tuned: Reading, original: Reading) -> Reading:
    """The original's times, moved by what the Triton kernels gain. PyTorch's products vary by more than that."""
    if not (original.timed and original.host_work.products and tuned.host_work == original.host_work):
        return tuned

    def in_triton(reading: Reading, which: Pass) -> float:
        names = {each.name for each in reading.launches}
        return sum(each.us for each in reading.activities if each.in_pass is which and each.name in names)

    def moved(which: Pass) -> list[float]:
        return [us + in_triton(tuned, which) - in_triton(original, which) for us in original.costs(which)]

    return tuned.model_copy(update={"forward_us": moved(Pass.FORWARD), "backward_us": moved(Pass.BACKWARD)})
