"""A row-wide element-wise block becomes a 2D grid of column tiles."""

from collections.abc import Iterator

from liger_perf_workflows.proposers.launch_settings.knobs import Kind
from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.proposers.rewrites.tiling import tilings
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.op_files import Project


def _find(project: Project) -> Iterator[Rewrite]:
    for tiling in tilings(project):
        if not tiling.launch.kernel.reductions:
            edits = Edits()
            tiling.widen_grid(edits, tiling.prepare(edits, wider_than=8192, tile=2048))
            yield Rewrite(tiling.launch.kernel.name, edits)


RULE = Rule(
    name="column-tiles",
    technique="column tiles",
    hypothesis="No column depends on another, so a program needs registers for one tile and not for a whole row.",
    answers=(Cause.SPILLS, Cause.REGISTERS),
    find=_find,
    frees=Kind.BLOCK,
)
