"""A program that walks its row tile by tile loads the next tiles while it computes."""

from collections.abc import Iterator

from liger_perf_workflows.proposers.launch_settings.knobs import Kind
from liger_perf_workflows.proposers.rewrites.pipelining import loops_that_can_run_ahead, pipelined
from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.source.syntax import mentioned

_DEPTH = "TILES_IN_FLIGHT"


def _find(project: Project) -> Iterator[Rewrite]:
    for launch in project.sole_launches():
        kernel = launch.kernel
        loops = loops_that_can_run_ahead(kernel, over_tiles=True)
        if loops and _DEPTH not in mentioned(kernel.function):
            yield Rewrite(kernel.name, pipelined(launch, loops, _DEPTH))


RULE = Rule(
    name="tiles-in-flight",
    technique="several tiles in flight",
    hypothesis="A program that computes has no load under way. Loading ahead keeps the memory busy meanwhile.",
    answers=(Cause.REGISTERS,),
    find=_find,
    frees=Kind.DEPTH,
)
