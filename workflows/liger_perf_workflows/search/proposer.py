"""What the search asks of a source of variants."""

from collections.abc import Iterator
from typing import Protocol

from liger_perf_workflows.judging.calls.timed_shapes import Shapes
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.records import Variant


class Proposer(Protocol):
    name: str

    def propose(self, lab: Lab, notebook: Notebook) -> Iterator[Variant]:
        """Each variant is judged and in the notebook before the next is asked for."""


def spread_witnesses(shapes: Shapes) -> list[int]:
    """For an edit that may branch anywhere: the headline shape, the narrowest and the widest."""
    cases = shapes.every
    narrowest = min(cases, key=lambda case: (case.width, case.rows))
    widest = max(cases, key=lambda case: (case.width, -case.rows))
    by_width = {case.width: case for case in (narrowest, widest, shapes.headline)}
    return sorted(cases.index(case) for case in by_width.values())
