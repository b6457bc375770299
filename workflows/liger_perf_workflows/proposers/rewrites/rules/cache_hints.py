"""A program's last read of its own data is marked, so that the cache keeps what will be read again."""

from collections.abc import Iterator

from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.source.syntax import code
from liger_perf_workflows.source.triton_kernel import Access, Kernel
from liger_perf_workflows.source.values import program_id


def _find(project: Project) -> Iterator[Rewrite]:
    for kernel in project.kernels:
        blocks = [each for each in kernel.loads if each.address.is_block] if kernel.is_plain else []
        last = {each.pointer: each for each in blocks}
        streamed = [each for each in last.values() if _is_own(each)]
        is_hinted = any(hint in code(each.call) for each in blocks for hint in ("eviction_policy", "cache_modifier"))
        # With nothing to keep, there is nothing to gain.
        if streamed and len(streamed) < len(blocks) and not is_hinted:
            yield _rewrite(kernel, streamed)


def _is_own(load: Access) -> bool:
    """No other row's program reads it, unlike a weight."""
    return program_id(0) in load.address.parts and not load.address.uses("FloorDivide", "Modulo", "tl.load")


def _rewrite(kernel: Kernel, streamed: list[Access]) -> Rewrite:
    edits = Edits()
    for each in streamed:
        edits.add_argument(each.call, 'eviction_policy="evict_first"')
    return Rewrite(kernel.name, edits)


RULE = Rule(
    name="cache-hints",
    technique="cache hints",
    hypothesis="Rows that are never read again push the weights, and the rows that are, out of the cache.",
    answers=(Cause.FEW_PROGRAMS,),
    find=_find,
)
