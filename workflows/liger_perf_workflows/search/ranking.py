"""How variants stand against the goal, each other, the target and the limit."""

from dataclasses import dataclass
from itertools import takewhile

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.judging.speed.ratios import INDIFFERENCE, Ratio, gain, geometric_mean, host_gain
from liger_perf_workflows.lab.readings import Measurement, Reading
from liger_perf_workflows.options.kernel_requests import SearchRequest, Target
from liger_perf_workflows.request import Pass
from liger_perf_workflows.revision import Change
from liger_perf_workflows.search.diagnosis import AT_THE_LIMIT
from liger_perf_workflows.search.records import SearchRecord, Variant

LEAST_GAIN = 0.02

_MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}
_BYTES = {"MB": 2**20, "GB": 2**30}


def target_figure(target: Target, reading: Reading) -> float | None:
    """In the target's own unit. None for a time in a dry run."""
    if target.unit in _BYTES:
        return reading.peak_bytes / _BYTES[target.unit]
    return reading.cost(target.pass_) / _MICROSECONDS[target.unit] if reading.timed else None


@dataclass(frozen=True)
class Ranking:
    request: SearchRequest
    search_record: SearchRecord

    @property
    def leader(self) -> Variant | None:
        return self.named(self.search_record.leader)

    @property
    def winner(self) -> Variant | None:
        return self.leader if self.leader and self.may_win(self.leader) else None

    @property
    def offered(self) -> list[Variant]:
        """The variants since the last revision."""
        return self.search_record.variants[self.search_record.revised_after :]

    def lineage(self, variant: Variant | None) -> list[Variant]:
        """The variants that it was made from, oldest first, and itself."""
        earlier = self.search_record.variants
        found: list[Variant] = []
        while variant:
            found.insert(0, variant)
            earlier = list(takewhile(lambda each: each.name != found[0].name, earlier))
            variant = next((each for each in earlier if each.name == found[0].builds_on), None)
        return found

    def changes_of(self, variant: Variant | None) -> list[Change]:
        return [change for each in self.lineage(variant) for change in each.changes]

    def named(self, name: str | None) -> Variant | None:
        return next((each for each in self.search_record.variants if each.name == name), None)

    @property
    def intact(self) -> Variant | None:
        """The last in the revised variant's lineage that has no change which is left out."""
        lineage = self.lineage(self.named(self.search_record.revised))
        wanted = takewhile(lambda each: self.request.left_out.isdisjoint(its.key for its in each.changes), lineage)
        return next(reversed(list(wanted)), None)

    @property
    def starting_point(self) -> Variant | None:
        """The leader. A revision keeps the changes that nobody asked to drop, even if they don't lead by themselves."""
        intact = self.intact if self.request.left_out else None
        again = (each for each in self.offered if intact and each.patch == intact.patch and each.may_be_right)
        return self.leader or next(again, None)

    @property
    def is_unrevised(self) -> bool:
        """Whether the last revision came to nothing, so that its variant is offered again as it was."""
        revised = self.named(self.search_record.revised)
        return bool(revised and self.winner and self.winner.is_follow_up and revised.patch == self.winner.patch)

    def allows(self, key: str) -> bool:
        """Whether a proposer may make that change. A revision brings in none that its variant lacked."""
        if key in self.request.left_out:
            return False
        if (revised := self.named(self.search_record.revised)) is None:
            return True
        return key in (each.key for each in self.changes_of(revised)[len(self.changes_of(self.intact)) :])

    def in_regime(self, measurements: list[Measurement]) -> list[Measurement]:
        return self.among(measurements, self.search_record.shapes.regime)

    @staticmethod
    def among(measurements: list[Measurement], cases: list[Case]) -> list[Measurement]:
        wanted = {case.identity for case in cases}
        return [each for each in measurements if each.case.identity in wanted]

    def at_the_headline(self, measurements: list[Measurement]) -> Measurement:
        return next(each for each in measurements if each.case.identity == self.search_record.shapes.headline.identity)

    def gain(self, measurements: list[Measurement]) -> Ratio:
        groups = (self.among(measurements, cases) for cases in self.search_record.shapes.judged)
        return geometric_mean(geometric_mean(gain(each, self.request) for each in its) for its in groups if its)

    def clears_the_bar(self, measurements: list[Measurement]) -> bool:
        ratio = self.gain(measurements)
        return ratio.value >= 1 + LEAST_GAIN and ratio.low > 1

    def is_current(self, variant: Variant) -> bool:
        return variant.attempt == self.search_record.attempt

    def has_every_shape(self, variant: Variant) -> bool:
        """An earlier attempt may have had other shapes."""
        every = self.search_record.shapes.every
        return len(self.among(variant.measurements, every)) == len(variant.measurements) == len(every)

    def may_win(self, variant: Variant) -> bool:
        return not variant.rejection and self.is_current(variant) and self.clears_the_bar(variant.measurements)

    def gain_over_leader(self, variant: Variant) -> Ratio:
        own, leaders = self.gain(variant.measurements), self.gain(self.leader.measurements) if self.leader else Ratio()
        return Ratio(own.log - leaders.log, own.margin + leaders.margin)

    def least_to_overtake(self, variant: Variant) -> float:
        """As a log gain, for one that is timed as exactly as it was."""
        # One that is short of the bar gives way to any that clears it.
        margins = 2 * self.gain(variant.measurements).margin * self.may_win(variant)
        return min(max(margins, INDIFFERENCE), LEAST_GAIN)

    def takes_the_lead(self, variant: Variant) -> bool:
        step = self.gain_over_leader(variant)
        if self.leader and self.may_win(self.leader) != self.may_win(variant):
            return self.may_win(variant)
        if step.low > 1 and self.target_met(variant):
            return True
        if abs(step.log) > max(step.margin, INDIFFERENCE) or self.leader is None:
            return step.log > max(step.margin, INDIFFERENCE)
        # Level: a clear gain on the other shapes decides, then one on the host, and then the smaller diff.
        for figure in (self._gain_everywhere, self._gain_on_the_host):
            if abs((ratio := figure(variant) / figure(self.leader)) - 1) >= LEAST_GAIN:
                return ratio > 1
        return variant.patch.lines_changed < self.leader.patch.lines_changed

    def reading(self, variant: Variant | None, case: Case) -> Reading:
        if variant is None:
            return self.search_record.traces.of(case).reading
        return next(each.variant for each in variant.measurements if each.case.identity == case.identity)

    def worst_for_target(self, variant: Variant | None) -> float | None:
        if (target := self.request.target) is None:
            return None
        figures = [target_figure(target, self.reading(variant, case)) for case in self.search_record.shapes.target]
        return max((figure for figure in figures if figure is not None), default=None)

    def target_met(self, variant: Variant | None) -> bool:
        worst = self.worst_for_target(variant)
        return self.request.target is not None and worst is not None and worst < self.request.target.below

    def share_of_limit(self, variant: Variant | None, case: Case, which: Pass | None = None) -> float | None:
        which = which or self.request.scope.timed_pass
        return self.search_record.traces.share_of_limit(case, self.reading(variant, case), which)

    def at_the_limit(self, variant: Variant | None) -> bool:
        return all(
            (self.share_of_limit(variant, case) or 0) >= AT_THE_LIMIT for case in self.search_record.shapes.every
        )

    def _gain_everywhere(self, variant: Variant) -> float:
        return geometric_mean(gain(each, self.request) for each in variant.measurements).value

    def _gain_on_the_host(self, variant: Variant) -> float:
        return geometric_mean(map(host_gain, variant.measurements)).value
