"""A program that walks its rows one by one loads several of them ahead, through Triton's loop pipelining."""

from collections.abc import Iterator

import libcst as cst

from liger_perf_workflows.optimize.diagnosis import Cause
from liger_perf_workflows.proposers.rewrites.edits import Edits
from liger_perf_workflows.proposers.rewrites.kernel import STORE, Kernel
from liger_perf_workflows.proposers.rewrites.layout import RowLoop, row_loops
from liger_perf_workflows.proposers.rewrites.project import Project
from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.proposers.rewrites.syntax import code, find, mentioned

_DEPTH = "ROWS_IN_FLIGHT"


def _find(project: Project) -> Iterator[Rewrite]:
    for launch in project.sole_launches():
        kernel = launch.kernel
        loops = [each for each in row_loops(kernel) if _can_run_ahead(kernel, each)]
        if len(loops) != 1 or _DEPTH in mentioned(kernel.function):
            continue
        edits, loop = Edits(), loops[0].loop
        bounds = ", ".join(code(each.value) for each in cst.ensure_type(loop.iter, cst.Call).args)
        edits.replace(loop.iter, f"tl.range({bounds}, num_stages={_DEPTH})")
        edits.add_parameter(kernel.function, f"{_DEPTH}: tl.constexpr = 1")
        blocks = [launch.argument(each.args[1].text) for each in (kernel[call] for call in kernel.calls("tl.arange"))]
        if len(blocks) == 1 and blocks[0]:
            # Rows in flight wait in shared memory, which wide ones would overflow.
            fits = f"{launch.on_nvidia()} and {code(blocks[0].value)} <= 4096"
            edits.suggest_argument(launch.call, f"{_DEPTH}=3 if {fits} else 1")
        yield Rewrite(kernel.name, edits)


def _can_run_ahead(kernel: Kernel, rows: RowLoop) -> bool:
    """A row that is loaded early must not be one that an earlier round still has to write."""
    inside = [each for each in kernel.accesses if rows.loop in kernel.loops_around(each.call)]
    moves = all(rows.row in each.address.parts or each.address.uses("carried") for each in inside if each.op == STORE)
    is_innermost = not find(rows.loop.body, cst.For) and not find(rows.loop.body, cst.While)
    is_bare = all(each.op != "keyword" for each in kernel[rows.loop.iter].args)
    has_rows = any(each in kernel.loads and each.address.is_block for each in inside)
    return moves and is_innermost and is_bare and has_rows and kernel.rereads_only_in_place()


RULE = Rule(
    name="rows-in-flight",
    technique="several rows in flight",
    hypothesis="Each row waits for its own loads. Loading ahead hides that wait, with no more programs or buffers.",
    answers=(Cause.FEW_PROGRAMS,),
    find=_find,
)
