"""Turns a sweep's readings into a few clauses over ranges of shapes, one clause at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from math import fsum

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.proposers.launch_settings.candidates import Setting
from liger_perf_workflows.proposers.launch_settings.knobs import Kind
from liger_perf_workflows.proposers.launch_settings.sites import Site

MOST_CLAUSES_PER_SITE = 3
# What a line of the edit has to earn, as a log gain. Less than this is noise.
_PRICE_OF_A_KNOB = 0.005


@dataclass(frozen=True)
class Widths:
    """`above < width <= up_to`."""

    above: int
    up_to: int


@dataclass(frozen=True)
class Clause:
    site: Site
    setting: Setting
    widths: Widths | None
    # For a wider grid: the fewest rows for each program of the original grid.
    least_rows: int | None
    # The indices of the cases that it covers.
    covers: frozenset[int]


@dataclass(frozen=True)
class Table:
    """What a sweep found."""

    cases: list[Case]
    weights: list[float]
    # Log gains by case, for the settings that ran there and did no harm.
    gains: dict[tuple[Site, Setting], dict[int, float]]

    def applied(self, clauses: list[Clause], site: Site) -> dict[int, Clause]:
        """By case. A later clause overrides an earlier one."""
        return {index: clause for clause in clauses if clause.site is site for index in clause.covers}

    def improvement(self, clauses: list[Clause], new: Clause) -> float:
        before = {i: self.gains[old.site, old.setting][i] for i, old in self.applied(clauses, new.site).items()}
        return sum(self.weights[i] * (self.gains[new.site, new.setting][i] - before.get(i, 0)) for i in new.covers)

    def extended(self, clauses: list[Clause], new: Clause) -> list[Clause]:
        """With the new clause, and without those that it leaves no case to."""
        both = [*clauses, new]
        return [clause for clause in both if clause in self.applied(both, clause.site).values()]

    def worth(self, clauses: list[Clause], new: Clause) -> float:
        return self.improvement(clauses, new) - _price(new)

    def best_addition(self, clauses: list[Clause], tried: set[tuple[Site, Setting]]) -> Clause | None:
        def is_readable(clause: Clause) -> bool:
            return sum(each.site is clause.site for each in self.extended(clauses, clause)) <= MOST_CLAUSES_PER_SITE

        def stands_alone(clause: Clause) -> bool:
            return not any(each.site.interferes_with(clause.site) and each.covers & clause.covers for each in clauses)

        options = [clause for key in self.gains if key not in tried for clause in self._clauses(*key)]
        # With nothing to choose between two clauses, the one that touches fewer shapes is safer.
        options.sort(key=lambda clause: (-self.worth(clauses, clause), len(clause.covers)))
        useful = (each for each in options if self.improvement(clauses, each) > 0)
        return next((each for each in useful if is_readable(each) and stands_alone(each)), None)

    def fitted(self) -> list[Clause]:
        """Every clause that is worth its lines."""
        clauses: list[Clause] = []
        while (clause := self.best_addition(clauses, set())) and self.worth(clauses, clause) > 0:
            clauses = self.extended(clauses, clause)
        return clauses

    def simplest(self) -> list[Clause]:
        """The fit, less what its later clauses have made needless: one or two give way to the best single one."""
        clauses = self.fitted()
        while (best := max(self._exchanges(clauses), key=self._merit)) is not clauses:
            clauses = best
        return clauses

    def promise(self, clauses: list[Clause]) -> float:
        """Their mean log gain."""
        return self._merit(clauses)[0] / sum(self.weights)

    def _exchanges(self, clauses: list[Clause]) -> Iterator[list[Clause]]:
        yield clauses
        for first, second in combinations_with_replacement(clauses, 2):
            if first.site is second.site:
                yield (rest := [each for each in clauses if each not in (first, second)])
                if new := self.best_addition(rest, set()):
                    yield self.extended(rest, new)

    def _merit(self, clauses: list[Clause]) -> tuple[float, int]:
        """What they gain less their price, and then how little they overlap."""
        applied = (each for site in {each.site for each in clauses} for each in self.applied(clauses, site).items())
        gained = fsum(self.weights[index] * self.gains[its.site, its.setting][index] for index, its in applied)
        return gained - fsum(map(_price, clauses)), -sum(len(each.covers) for each in clauses)

    def _clauses(self, site: Site, setting: Setting) -> Iterator[Clause]:
        for widths in _width_ranges(sorted(set(map(site.width, site.launches)))) if site.width_name else [None]:
            within = [i for i in site.launches if widths is None or widths.above < site.width(i) <= widths.up_to]
            for least_rows, covers in self._row_minimums(site, setting, within):
                if covers <= self.gains[site, setting].keys():
                    yield Clause(site, setting, widths, least_rows, covers)

    def _row_minimums(
        self, site: Site, setting: Setting, within: list[int]
    ) -> Iterator[tuple[int | None, frozenset[int]]]:
        if Kind.GRID not in dict(setting) or site.rows_name is None:
            yield None, frozenset(within)
            return
        # A wider grid's buffers weigh more as the rows get fewer, so it applies only down to the power of two
        # below what was measured.
        grid, sizes = site.knobs[Kind.GRID].target, {index: site.launches[index].integers for index in within}
        rows = {index: its[site.rows_name] // its[grid] for index, its in sizes.items()}
        for least in sorted({block_of(each + 1) // 2 for each in rows.values()} - {0}):
            yield least, frozenset(index for index in within if rows[index] >= least)


def _width_ranges(widths: list[int]) -> list[Widths | None]:
    """Each run of the power-of-two blocks that were measured.

    A block that wasn't goes with the next wider one, whose settings are sure to fit it. So ranges leave no gaps.
    """
    edges = sorted(set(map(block_of, widths)))
    return [Widths(*pair) for pair in combinations([edges[0] // 2, *edges], 2)]


def block_of(width: int) -> int:
    return 1 << (width - 1).bit_length()


def _price(clause: Clause) -> float:
    return _PRICE_OF_A_KNOB * len(clause.setting)
