"""A program that walks its rows one by one loads several of them ahead."""

from collections.abc import Iterator

from liger_perf_workflows.proposers.launch_settings.knobs import Kind
from liger_perf_workflows.proposers.rewrites.pipelining import loops_that_can_run_ahead, pipelined
from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.source.syntax import mentioned

_DEPTH = "ROWS_IN_FLIGHT"


def _find(project: Project) -> Iterator[Rewrite]:
    for launch in project.sole_launches():
        kernel = launch.kernel
        loops = loops_that_can_run_ahead(kernel, over_tiles=False)
        if loops and _DEPTH not in mentioned(kernel.function):
            yield Rewrite(kernel.name, pipelined(launch, loops, _DEPTH))


RULE = Rule(
    name="rows-in-flight",
    technique="several rows in flight",
    hypothesis="Each row waits for its own loads. Loading ahead hides that wait, with no more programs or buffers.",
    answers=(Cause.FEW_PROGRAMS,),
    find=_find,
    frees=Kind.DEPTH,
)
