"""A program that walks its rows one by one loads several of them ahead."""

from collections.abc import Iterator, Sequence

import libcst as cst

from liger_perf_workflows.proposers.launch_settings.knobs import Kind
from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.op_files import KernelCall, Project
from liger_perf_workflows.source.syntax import code, find, mentioned
from liger_perf_workflows.source.triton_kernel import RANGES, STORE, Kernel
from liger_perf_workflows.source.values import Value, value

_DEPTH = "ROWS_IN_FLIGHT"
# What is in flight waits in shared memory, which wider blocks would overflow.
_WIDEST_SUGGESTED = 4096


def _find(project: Project) -> Iterator[Rewrite]:
    for launch in project.sole_launches():
        kernel = launch.kernel
        loops = _loops_over_rows(kernel)
        if loops and _DEPTH not in mentioned(kernel.function):
            yield Rewrite(kernel.name, _pipelined(launch, loops))


def _loops_over_rows(kernel: Kernel) -> list[cst.For]:
    """A loop walks a row's tiles if its bounds depend on a block's size, and otherwise it walks rows."""
    sizes = {kernel[each].given(1, "end") for each in kernel.calls("tl.arange")}
    loops = [each for each in find(kernel.function, cst.For) if kernel[each.iter].op in RANGES]
    return [each for each in loops if not sizes & kernel[each.iter].parts and _can_run_ahead(kernel, each)]


def _can_run_ahead(kernel: Kernel, loop: cst.For) -> bool:
    """What is loaded early must not be what an earlier round still has to write."""
    inside = [each for each in kernel.accesses if loop in kernel.loops_around(each.call)]
    index = value("index", kernel[loop.iter])
    stores, read = [each for each in inside if each.op == STORE], {each.pointer for each in kernel.loads}
    moves = all((_steps_with if each.pointer in read else _depends_on)(index, each.address) for each in stores)
    is_innermost = not find(loop.body, cst.For) and not find(loop.body, cst.While)
    is_bare = all(each.op != "keyword" for each in kernel[loop.iter].args)
    loads_blocks = any(each in kernel.loads and each.address.is_block for each in inside)
    return moves and is_innermost and is_bare and loads_blocks and kernel.rereads_only_in_place()


def _depends_on(index: Value, address: Value) -> bool:
    return index in address.parts or address.uses("carried")


def _steps_with(index: Value, address: Value) -> bool:
    """It differs in every round, which one that is looked up, divided or wrapped round may not."""
    address = address.bare
    if address is index or address.op == "carried":
        return True
    if address.op == "either":
        return all(_steps_with(index, each) for each in address.alternatives)
    moving = [each for each in address.args if _depends_on(index, each)]
    return address.op in ("Add", "Subtract", "Multiply") and len(moving) == 1 and _steps_with(index, moving[0])


def _pipelined(launch: KernelCall, loops: Sequence[cst.For]) -> Edits:
    """Triton pipelines a loop that is given `num_stages`. It is 1, which changes nothing, until a sweep raises it."""
    edits, kernel = Edits(), launch.kernel
    for loop in loops:
        edits.replace((bounds := cst.ensure_type(loop.iter, cst.Call)).func, "tl.range")
        edits.add_argument(bounds, f"num_stages={_DEPTH}")
    edits.add_parameter(kernel.function, f"{_DEPTH}: tl.constexpr = 1")
    sizes = {kernel[each].given(1, "end") for each in kernel.calls("tl.arange")}
    if len(sizes) == 1 and (size := sizes.pop()) and (block := launch.argument(size.text)):
        fits = f"{launch.on_nvidia()} and {code(block.value)} <= {_WIDEST_SUGGESTED}"
        edits.suggest_argument(launch.call, f"{_DEPTH}=3 if {fits} else 1")
    return edits


RULE = Rule(
    name="rows-in-flight",
    technique="several rows in flight",
    hypothesis="Each row waits for its own loads. Loading ahead hides that wait, with no more programs or buffers.",
    answers=(Cause.FEW_PROGRAMS,),
    find=_find,
    frees=Kind.DEPTH,
)
