"""The widths to which new kernels are kept, so that a loss at another model's doesn't cost their gain."""

from dataclasses import dataclass

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.judging.speed.guardrails import OTHER_METRIC_LIMIT, PASS_LIMIT
from liger_perf_workflows.proposers.launch_settings.fit import block_of
from liger_perf_workflows.proposers.launch_settings.result import Swept
from liger_perf_workflows.request import Pass
from liger_perf_workflows.search.records import SearchRecord

_LIMITS = {Pass.FULL: OTHER_METRIC_LIMIT, Pass.FORWARD: PASS_LIMIT, Pass.BACKWARD: PASS_LIMIT}
# Short of the guardrails, since the two versions were timed in different processes.
_MARGIN = 0.02


@dataclass(frozen=True)
class GainingWidths:
    """`above < width <= up_to`, around the headline shape's."""

    above: int = 0
    up_to: int | None = None

    @classmethod
    def of(cls, swept: Swept, record: SearchRecord) -> "GainingWidths":
        clauses, own = swept.table.simplest(), block_of(record.shapes.headline.width)

        def loses(index: int, case: Case) -> bool:
            original = record.traces.of(case).reading
            return original.timed and any(
                swept.expected(clauses, index, which)[0] > (1 + limit - _MARGIN) * original.cost(which)
                for which, limit in _LIMITS.items()
            )

        losing = {block_of(case.width) for index, case in enumerate(swept.table.cases) if loses(index, case)}
        above = max((each for each in losing if each < own), default=0)
        return cls(above, min((each // 2 for each in losing if each > own), default=None))

    def holds(self, case: Case) -> bool:
        return self.above < case.width <= (self.up_to or case.width)

    def conditions(self, width: str) -> list[str]:
        return [f"{width} > {self.above}"] * bool(self.above) + [f"{width} <= {self.up_to}"] * bool(self.up_to)

    @property
    def in_words(self) -> list[str]:
        bounds = [f"over {self.above}"] * bool(self.above) + [f"up to {self.up_to}"] * bool(self.up_to)
        return [f"at widths {' and '.join(bounds)}"] * bool(bounds)


ALL_WIDTHS = GainingWidths()
