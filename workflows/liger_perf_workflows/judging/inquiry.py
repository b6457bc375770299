"""Runs cases on the original and a variant, until every place of the edit has been reached or nothing more can."""

from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement

from liger_perf_workflows.cases.case import Case, distinct
from liger_perf_workflows.cases.definition import PytorchVersion
from liger_perf_workflows.coverage.places import Place
from liger_perf_workflows.coverage.probes import forced
from liger_perf_workflows.judging.calls.sizing import elements
from liger_perf_workflows.judging.tolerance import faults_of
from liger_perf_workflows.lab.experiments import (
    MOST_PROGRAMS_INTERPRETED,
    Baseline,
    CaseCheck,
    Preview,
    PreviewCases,
    Verify,
)
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.liger.known_ops import KNOWN_OPS
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.patch import Patch

# Each costs a new pair of processes.
_MOST_RESTARTS = 12
_MOST_FORCED = 10
_CASES_PER_FORCED_WAY = 8
_MOST_SPARES = 24
# What the interpreter gets through in a few minutes.
_MOST_ROWS_INTERPRETED = 200_000
# So that no process has the time limit depend on how many cases there are.
_CASES_AT_ONCE_INTERPRETED = 150


@dataclass
class Inquiry:
    lab: Lab
    patch: Patch
    # By number. Those that are reached, or shown not to matter, are taken out.
    unreached: dict[int, Place]
    whole_commit: bool = False
    baseline: Baseline = Baseline.ORIGINAL
    pytorch: PytorchVersion = KNOWN_OPS
    checks: list[CaseCheck] = field(default_factory=list)
    # The kernels that have had the checks which take runs of their own.
    looked_at: set[str] = field(default_factory=set)
    # For each place, some cases that reached it, each with its kernel.
    _reaching: dict[int, list[tuple[str, Case]]] = field(init=False)
    _places: dict[int, Place] = field(init=False)

    def __post_init__(self) -> None:
        self._places, self._reaching = dict(self.unreached), {}

    @property
    def has_a_fault(self) -> bool:
        return any(map(faults_of, self.checks))

    @property
    def reached(self) -> set[int]:
        return self._places.keys() - self.unreached.keys()

    @property
    def gaps(self) -> list[Place]:
        """The places that are worth more cases."""
        return [] if self.has_a_fault else list(self.unreached.values())

    def run(self, kernel: str, cases: list[Case]) -> None:
        """Up to the first fault."""
        for check in [] if self.has_a_fault else self._gather(kernel, cases):
            self.checks.append(check)
            for number in check.reached:
                self._reaching.setdefault(number, []).append((kernel, check.case))

    def run_spares(self, kernel: str, spares: list[Case]) -> None:
        """Those that a preview shows to reach more of the edit."""
        self._run_reaching(kernel, spares, {n: each for n, each in self.unreached.items() if not each.may_be_forced})

    def run_past_a_chunk(self, kernel: str, cases: list[Case]) -> None:
        """The smallest in which each loop turns twice, even if it has: a new size may be the old one elsewhere."""
        self._run_reaching(kernel, cases, {n: each for n, each in self._places.items() if each.is_a_second_turn})

    def _run_reaching(self, kernel: str, cases: list[Case], places: dict[int, Place]) -> None:
        if cases and places and not self.has_a_fault:
            previews = self.lab.run(PreviewCases(kernel=kernel, patch=self.patch, cases=cases, places=places)).cases
            self.run(kernel, self._worth_running(kernel, dict(zip(cases, previews, strict=True)), places))

    def force_the_other_ways(self) -> None:
        """A condition that no call takes one way is made to go that way. If the results hold, nothing rests on it.

        What runs then counts only if the condition asks about the machine: for any other, no such call is known.
        """
        for about_the_machine in (True, False):
            groups: dict[tuple[bool, str, bool | None], list[int]] = {}
            for number, place in self.unreached.items():
                if place.may_be_forced and place.is_about_the_machine == about_the_machine and self._asked(number):
                    groups.setdefault(place.question, []).append(number)
            for numbers in groups.values() if len(groups) <= _MOST_FORCED and not self.has_a_fault else ():
                self._force([number for number in numbers if number in self.unreached])

    def _force(self, numbers: list[int]) -> None:
        if not (places := [self._places[number] for number in numbers]):
            return
        cases = [each for number in numbers for each in _spread(self._asked(number))]
        counts = places[0].is_about_the_machine and not places[0].is_removed
        # The cases that first reached each place are likeliest to reach what stands in for it.
        cases += [first for first, *_ in self._reaching.values()] * counts
        still = {n: each for n, each in self.unreached.items() if counts and n not in numbers and not each.is_removed}
        trial = replace(self, patch=forced(self.patch, self._alike(places)), unreached=dict(still), checks=[])
        for kernel in dict.fromkeys(kernel for kernel, _ in cases):
            trial.run(kernel, distinct([case for its, case in cases if its == kernel]))
        if not trial.has_a_fault and not any(c.changes or c.drifts or c.original_failure for c in trial.checks):
            # The question has now had both answers. The statements that depend on it are places of their own.
            settled = [
                n for n, its in still.items() if n not in trial.unreached or its.question[1] == places[0].question[1]
            ]
            for number in (*numbers, *settled):
                del self.unreached[number]

    def _alike(self, places: list[Place]) -> list[Place]:
        """Another machine answers a question the same way wherever it is asked, also where no case got to yet."""
        if not places[0].is_about_the_machine:
            return places
        question = places[0].question
        return [each for each in self._places.values() if each.question == question]

    def _is_interpreted(self, kernel: str) -> bool:
        # The checkout has no original of a kernel that is held to its PyTorch version.
        return self.lab.machine(kernel if self.baseline is Baseline.ORIGINAL else None).simulated

    def _asked(self, number: int) -> list[tuple[str, Case]]:
        spot = self._places[number].spot
        return [each for n, place in self._places.items() if place.spot == spot for each in self._reaching.get(n, [])]

    def _worth_running(self, kernel: str, previews: dict[Case, Preview | None], places: dict[int, Place]) -> list[Case]:
        is_interpreted = self._is_interpreted(kernel)
        packages = [original := Package.of(self.lab), original.with_patch(self.patch)]
        in_kernels = {(place.path, place.owner) for place in places.values() if place.in_kernel}

        def holds_a_gap(launched: str) -> bool:
            return any(
                in_kernels & each.reached_from((path, launched) for path in self.patch.files) for each in packages
            )

        wanted = set(filter(holds_a_gap, {name for each in previews.values() if each for name in each.launched}))
        news = {
            case: _news(preview, wanted)
            for case, preview in sorted(previews.items(), key=lambda each: (each[0].is_speculative, elements(each[0])))
            if preview and not (is_interpreted and preview.programs > MOST_PROGRAMS_INTERPRETED)
        }
        chosen, known, rows = list[Case](), set[object](), 0
        while news and len(chosen) < _MOST_SPARES and not (is_interpreted and rows > _MOST_ROWS_INTERPRETED):
            best = max(news, key=lambda case: len(news[case] - known))
            if news[best] <= known:
                break
            chosen, known, rows = [*chosen, best], known | news.pop(best), rows + best.rows_in_all
        return chosen

    def _gather(self, kernel: str, waiting: list[Case]) -> list[CaseCheck]:
        """A case that breaks the GPU for the original costs a restart, and no other case."""
        checks: list[CaseCheck] = []
        restarts, in_turns = 0, False
        at_once = _CASES_AT_ONCE_INTERPRETED if waiting and self._is_interpreted(kernel) else len(waiting)
        while waiting and not any(map(faults_of, checks)):
            if restarts > _MOST_RESTARTS:
                raise ExperimentFailed(
                    f"The original breaks the GPU on {restarts} cases: {checks[-1].original_failure}"
                )
            evidence = self.lab.run(
                Verify(
                    kernel=kernel,
                    patch=self.patch,
                    cases=waiting[:at_once],
                    places=self._to_probe(),
                    whole_commit=self.whole_commit,
                    baseline=self.baseline,
                    pytorch=self.pytorch,
                    closely=kernel not in self.looked_at,
                    in_turns=in_turns,
                )
            )
            in_turns |= evidence.crowded
            checks += evidence.cases
            self.looked_at |= {kernel for each in evidence.cases if not (each.case.twists or each.original_failure)}
            for number in (number for check in evidence.cases for number in check.reached):
                self.unreached.pop(number, None)
            restarts += len(evidence.cases) < len(waiting[:at_once]) and not evidence.crowded
            done = {check.case.identity for check in evidence.cases}
            waiting = [case for case in waiting if case.identity not in done]
        return checks

    def _to_probe(self) -> dict[int, Place]:
        """With a condition's way that was taken too, which shows the cases that ask it."""
        spots = {place.spot for place in self.unreached.values()}
        return {number: place for number, place in self._places.items() if place.spot in spots}


def _spread(cases: list[tuple[str, Case]]) -> list[tuple[str, Case]]:
    """A few, from small to large."""
    usual = [each for each in cases if not (each[1].is_speculative or each[1].is_huge)] or cases
    usual = sorted(usual, key=lambda each: elements(each[1]))
    return usual[:: max(len(usual) // _CASES_PER_FORCED_WAY, 1)][:_CASES_PER_FORCED_WAY]


def _news(preview: Preview, kernels: set[str]) -> set[object]:
    """The places that it reaches, and each pair of flags with which it launches one of those kernels."""
    flags = ((name, its) for name, its in preview.launched.items() if name in kernels)
    return {*preview.reached, *((name, pair) for name, its in flags for pair in combinations_with_replacement(its, 2))}
