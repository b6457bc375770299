"""`zeros` becomes `empty` where the kernel goes on to write every element."""

from collections.abc import Iterator

import libcst as cst

from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.full_writes import fills
from liger_perf_workflows.source.op_files import KernelCall, Project
from liger_perf_workflows.source.syntax import find
from liger_perf_workflows.source.tensors import ZEROED
from liger_perf_workflows.source.triton_kernel import STORE


def _find(project: Project) -> Iterator[Rewrite]:
    for launch in project.sole_launches():
        needless = [each for each in launch.host.calls(*ZEROED) if _is_needless(launch, each)]
        edits = Edits()
        for call in needless:
            name = cst.ensure_type(call.func, cst.Attribute).attr
            edits.replace(name, name.value.replace("zeros", "empty"))
        if needless:
            yield Rewrite(launch.kernel.name, edits)


def _is_needless(launch: KernelCall, fill: cst.Call) -> bool:
    host, kernel, tensor = launch.host, launch.kernel, launch.host[fill]
    pointers = [each for each in kernel.parameters if (given := launch.given(each)) and tensor in given.alternatives]
    if len(pointers) != 1 or any(each.op != STORE for each in kernel.through(pointers[0])):
        return False
    # Nothing may see the zeros: the launch always follows them, and comes before any other use.
    holders = [
        each for each in host.around(launch.statement) if isinstance(each, cst.If | cst.For | cst.While | cst.Try)
    ]
    early = [*host.reads(tensor), *find(host.function, cst.Return)]
    return (
        all(each in host.around(fill) and host.statement(fill) in host.neighbours(launch.statement) for each in holders)
        and not any(host.runs_before(fill, each) and host.runs_before(each, launch.call) for each in early)
        and fills(launch, pointers[0], tensor)
    )


RULE = Rule(
    name="needless-fills",
    technique="no zero fill",
    hypothesis="The kernel writes every element of the buffer, so PyTorch's fill is a launch and a pass for nothing.",
    answers=(Cause.HELPER_PASSES,),
    find=_find,
    saves_host_time=True,
)
