"""Finds, by doubling each in turn, the choices that split the same work into fewer launches."""

import math
from dataclasses import dataclass

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.experiments import CHOICE_FUNCTION, TraceChoices
from liger_perf_workflows.lab.host_choices import Chosen, Workload
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.proposers.host_sizes.choices import Choice, choices_in, with_code
from liger_perf_workflows.search.base import Base
from liger_perf_workflows.source.op_files import Project

# A grid is rounded up for each chunk, so larger chunks may need a few programs less.
_SAME_PROGRAMS_WITHIN = 0.1


@dataclass(frozen=True)
class Knob:
    choice: Choice
    # For each case that makes the choice.
    chosen: dict[Case, Chosen]

    @property
    def sizes(self) -> list[str]:
        """Those that a formula may use, plain names first."""
        known = [name for name in self.choice.known_sizes if all(name in each.sizes for each in self.chosen.values())]
        return sorted(known, key=lambda name: (len(name), name))


def find_knobs(lab: Lab, kernel: str, base: Base, project: Project, cases: list[Case]) -> list[Knob]:
    """Doubling is tried on the first case."""
    if not (choices := choices_in(project)):
        return []
    asking = {each: f"{each.name} = {CHOICE_FUNCTION}({n}, {each.name}, locals())" for n, each in enumerate(choices)}
    traced = lab.run(TraceChoices(kernel=kernel, patch=base.patch_to(with_code(project, asking)), cases=cases))
    useful = [number for number, work in traced.doubled.items() if _is_the_same_in_fewer(work, traced.workload)]
    # Of the values that lead to one loop, the last is the size itself. Where it is first set, its later bounds hold.
    by_effect: dict[tuple[object, int], list[int]] = {}
    for number in useful:
        by_effect.setdefault((choices[number].host, traced.doubled[number].launches), []).append(number)
    knobs = []
    for numbers in by_effect.values():
        first = next(number for number in numbers if choices[number].name == choices[numbers[-1]].name)
        chosen = {case: made[first] for case, made in zip(cases, traced.chosen, strict=True) if first in made}
        knobs.append(Knob(choices[first], chosen))
    return knobs


def _is_the_same_in_fewer(doubled: Workload, before: Workload) -> bool:
    programs = all(
        math.isclose(doubled.programs.get(name, 0), count, rel_tol=_SAME_PROGRAMS_WITHIN)
        for name, count in before.programs.items()
    )
    is_the_same = programs and (doubled.operations, doubled.results) == (before.operations, before.results)
    return is_the_same and doubled.launches < before.launches
