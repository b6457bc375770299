"""The cases that a sweep times, what each counts for in the fit, and for how many rounds."""

from dataclasses import dataclass

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.search.records import SearchRecord

# The shapes that aren't judged together count this much beside the regime: enough to take a clear gain there.
WEIGHT_OF_OTHERS = 0.25
# The timing rounds of each heat. The best of many short timings owes much to luck, so the last heat starts anew.
_HEATS, _SHORT_HEATS = (3, 7, 15), (2, 3, 5)


@dataclass(frozen=True)
class Field:
    cases: list[Case]
    weights: list[float]
    heats: tuple[int, ...]

    @classmethod
    def of(cls, record: SearchRecord) -> "Field":
        """A slow op is swept at the headline shape and at each other model's fewest rows."""
        shapes = record.shapes
        if is_slow := record.traces.is_slow:
            smallest = {case.origin: case for case in sorted(shapes.others, key=lambda case: -case.rows)}
            shapes = shapes.keeping([shapes.headline, *smallest.values()])
        weights = dict.fromkeys(shapes.others, WEIGHT_OF_OTHERS / max(len(shapes.others), 1))
        weights |= {case: 1 / len(group) for group in shapes.judged for case in group}
        return cls(shapes.every, [weights[case] for case in shapes.every], _SHORT_HEATS if is_slow else _HEATS)

    def up_to(self, width: int | None) -> "Field":
        kept = [index for index, case in enumerate(self.cases) if width is None or case.width <= width]
        return Field([self.cases[each] for each in kept], [self.weights[each] for each in kept], self.heats)
