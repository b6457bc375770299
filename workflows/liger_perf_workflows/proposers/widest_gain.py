"""The width up to which new kernels are used, so that a loss at a wider model's doesn't cost their gain."""

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.judging.speed.guardrails import OTHER_METRIC_LIMIT, PASS_LIMIT
from liger_perf_workflows.proposers.launch_settings.fit import block_of
from liger_perf_workflows.proposers.launch_settings.result import Swept
from liger_perf_workflows.request import Pass
from liger_perf_workflows.search.records import SearchRecord

_LIMITS = {Pass.FULL: OTHER_METRIC_LIMIT, Pass.FORWARD: PASS_LIMIT, Pass.BACKWARD: PASS_LIMIT}
# Short of the guardrails, since the two versions were timed in different processes.
_MARGIN = 0.02


def widest_gain(swept: Swept, record: SearchRecord) -> int | None:
    """A power of two that is at least the headline shape's width. None if they lose at no width beyond that."""
    clauses, own = swept.table.simplest(), block_of(record.shapes.headline.width)

    def loses(index: int, case: Case) -> bool:
        original = record.traces.of(case).reading
        return original.timed and any(
            swept.expected(clauses, index, which)[0] > (1 + limit - _MARGIN) * original.cost(which)
            for which, limit in _LIMITS.items()
        )

    losing = (case.width for index, case in enumerate(swept.table.cases) if case.width > own and loses(index, case))
    return min((block_of(each) // 2 for each in losing), default=None)
