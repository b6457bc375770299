"""Fits one size to the memory that is allowed: the boldest formula of each family that stays within it is timed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.judging.speed.guardrails import breaches, memory_limit
from liger_perf_workflows.judging.speed.ratios import gain
from liger_perf_workflows.lab.experiments import Sweep, SweepPlan
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.lab.readings import Measurement, Reading
from liger_perf_workflows.options.kernel_requests import Goal, SearchRequest
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.proposers.host_sizes.formulas import Formula, families, fraction
from liger_perf_workflows.proposers.host_sizes.knobs import Knob
from liger_perf_workflows.proposers.host_sizes.tiny_calls import unless_tiny
from liger_perf_workflows.request import Pass

_ROUNDS = 5
# The peak of a size that fails.
_OUT_OF_REACH = 2.0**62
_MOST_FINALISTS = 4
# A peak between two that were read is only estimated, so a fit can turn out too bold.
_ATTEMPTS = 3
# As a log gain. It is one more threshold to read and to verify.
_PRICE_OF_A_CONDITION = 0.02


@dataclass
class Fitting:
    lab: Lab
    knob: Knob
    # The source in which a trial's number is the size itself, and 0 leaves it alone.
    tunable: Patch
    # The cases that are timed, and each case's peak before the job changed anything.
    timed: Sequence[Case]
    original_peaks: dict[Case, int]
    # By case and size.
    peaks: dict[Case, dict[int, float]] = field(default_factory=dict)
    measured: dict[tuple[Case, int], Measurement] = field(default_factory=dict)
    # A line of CSV for each reading.
    log: list[str] = field(default_factory=list)

    def best(self, request: SearchRequest) -> Formula | None:
        every = list(self.knob.chosen)
        self._read(request, {case: [2 * self.knob.chosen[case].value] for case in every}, rounds=0)
        for _ in range(_ATTEMPTS):
            finalists = self._finalists(request)
            self._read(request, self._values(finalists, self.timed), _ROUNDS)
            sound = [each for each in finalists if self._fits(each, request) and not self._breaches(each, request)]
            best = max(sound, key=lambda each: self._worth(each, request), default=None)
            self._read(request, self._values([best] if best else [], every), rounds=0)
            if best and self._fits(best, request):
                return best
            if self._finalists(request) == finalists:
                break
        return None

    @property
    def price_of_doubling(self) -> float | None:
        """The most that it adds to a peak, as a share. None if the op then fails somewhere."""
        peaks = {case: self.peaks[case][2 * chosen.value] for case, chosen in self.knob.chosen.items()}
        most = max(peak / self.original_peaks[case] - 1 for case, peak in peaks.items())
        return None if _OUT_OF_REACH in peaks.values() else most

    def gain(self, formula: Formula, request: SearchRequest) -> float:
        """The mean log gain."""
        measurements = (self.measurement(formula, case) for case in self.timed)
        return fmean(gain(each, request).log if each else 0 for each in measurements)

    def measurement(self, formula: Formula, case: Case) -> Measurement | None:
        """None where the formula changes nothing."""
        return self.measured.get((case, formula.value(self.knob.chosen[case])))

    def _worth(self, formula: Formula, request: SearchRequest) -> float:
        return self.gain(formula, request) - _PRICE_OF_A_CONDITION * len(unless_tiny(formula, self.knob))

    def _finalists(self, request: SearchRequest) -> list[Formula]:
        if request.goal is Goal.MEMORY:
            return [fraction(divisor) for divisor in (2, 4, 8)]
        within = ([each for each in family if self._fits(each, request)] for family in families(self.knob.sizes))
        # Of those that come to the same sizes, the first of the simplest family stands for all.
        distinct: dict[tuple[int, ...], Formula] = {}
        for family in filter(None, within):
            sizes = self._sizes(family[-1])
            distinct.setdefault(sizes, next(each for each in family if self._sizes(each) == sizes))
        distinct.pop(tuple(each.value for each in self.knob.chosen.values()), None)
        boldest = sorted(distinct.values(), key=self._turns)[:_MOST_FINALISTS]
        # Smaller chunks may stay in the cache.
        return [*boldest, fraction(2)]

    def _sizes(self, formula: Formula) -> tuple[int, ...]:
        return tuple(map(formula.value, self.knob.chosen.values()))

    def _turns(self, formula: Formula) -> float:
        """As a share of the original's."""
        return fmean(chosen.value / formula.value(chosen) for chosen in self.knob.chosen.values())

    def _fits(self, formula: Formula, request: SearchRequest) -> bool:
        allowed = 1 + memory_limit(request)
        return all(
            self._peak(case, formula.value(chosen)) <= allowed * self.original_peaks[case]
            for case, chosen in self.knob.chosen.items()
        )

    def _breaches(self, formula: Formula, request: SearchRequest) -> bool:
        measurements = (self.measurement(formula, case) for case in self.timed)
        return any(breaches(each, request) for each in measurements if each)

    def _peak(self, case: Case, size: int) -> float:
        """On the line through the two nearest that were read."""
        peaks = self.peaks[case]
        if size in peaks:
            return peaks[size]
        near, far = sorted(peaks, key=lambda each: abs(each - size))[:2]
        return peaks[near] + (size - near) * (peaks[far] - peaks[near]) / (far - near)

    def _values(self, formulas: list[Formula], cases: Iterable[Case]) -> dict[Case, list[int]]:
        return {case: [each.value(self.knob.chosen[case]) for each in formulas] for case in cases}

    def _read(self, request: SearchRequest, wanted: dict[Case, list[int]], rounds: int) -> None:
        def is_new(case: Case, size: int) -> bool:
            is_known = (case, size) in self.measured if rounds else size in self.peaks.get(case, {})
            return not is_known and size != self.knob.chosen[case].value

        new = {case: sorted({size for size in sizes if is_new(case, size)}) for case, sizes in wanted.items()}
        if not (plans := [SweepPlan(case=case, trials=[0, *sizes]) for case, sizes in new.items() if sizes]):
            return
        sweep = Sweep(kernel=request.kernel, patch=self.tunable, plans=plans, rounds=rounds)
        for plan, readings in zip(plans, self.lab.run(sweep).plans, strict=True):
            for trial in plan.trials:
                self._keep(plan.case, trial, readings.get(trial), readings[0] if rounds and trial else None)

    def _keep(self, case: Case, trial: int, reading: Reading | None, beside: Reading | None) -> None:
        size = trial or self.knob.chosen[case].value
        self.peaks.setdefault(case, {})[size] = reading.peak_bytes if reading else _OUT_OF_REACH
        if reading and beside:
            # The guardrail is on the job's original, which may need more or less than this source.
            beside = beside.model_copy(update={"peak_bytes": self.original_peaks[case]})
            self.measured[case, size] = Measurement(case=case, original=beside, control=beside, variant=reading)
        if reading:
            times = [f"{reading.cost(each):.1f}" if reading.timed else "" for each in (Pass.FORWARD, Pass.BACKWARD)]
            self.log.append(",".join([case.label, f"{self.knob.choice.name}={size}", *times, str(reading.peak_bytes)]))
