"""Sums that many programs add to are kept in fp32, and their atomics order nothing.

A scalar 16-bit atomic add compiles to a compare-and-swap loop, and the default ordering puts a fence before each try.
"""

from collections.abc import Iterator

import libcst as cst

from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.proposers.rewrites.sum_buffers import sum_buffer, widen
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.op_files import KernelCall, Project
from liger_perf_workflows.source.syntax import argument, assignment, code, find, mentioned
from liger_perf_workflows.source.triton_kernel import ATOMIC_ADD, Access, Kernel


def _find(project: Project) -> Iterator[Rewrite]:
    for kernel in project.kernels:
        atomics = [each for each in kernel.writes if each.op == ATOMIC_ADD]
        ordered = [each for each in atomics if not argument(each.call, 3, "sem")]
        if not ordered or not _are_plain_sums(kernel, atomics):
            continue
        edits = Edits()
        for each in ordered:
            edits.add_argument(each.call, 'sem="relaxed"')
        launch = next((each for each in project.sole_launches() if each.kernel is kernel), None)
        if launch and not project.may_be_used_elsewhere(kernel):
            pointers = dict.fromkeys(each.pointer for each in atomics if not each.address.is_block)
            buffers = [buffer for pointer in pointers if (buffer := sum_buffer(launch, pointer))]
            widen(launch, buffers, edits)
            widened = {each.pointer for each in buffers}
            _drop_casts(launch, [each for each in atomics if each.pointer in widened], edits)
        yield Rewrite(kernel.name, edits)


def _are_plain_sums(kernel: Kernel, atomics: list[Access]) -> bool:
    """An atomic whose result or target is read may be a lock or a counter, which needs its ordering."""
    every = [each for each in find(kernel.function.body, cst.Call) if "atomic_" in code(each.func)]
    return (
        len(every) == len(atomics)
        and all(each.pointer for each in kernel.accesses)
        and all(isinstance(kernel.parent(each), cst.Expr) for each in every)
        and all(other.op == ATOMIC_ADD for each in atomics for other in kernel.through(each.pointer))
    )


def _drop_casts(launch: KernelCall, atomics: list[Access], edits: Edits) -> None:
    """Also drops a parameter that served only those casts."""
    kernel, host, dropped = launch.kernel, launch.host, set[cst.CSTNode]()
    for atomic in atomics:
        match argument(atomic.call, 1, "val"):
            case cst.Arg(value=cst.Call(func=cst.Attribute(attr=cst.Name(value="to")) as cast, args=[to]) as call):
                edits.replace(call, code(cast.value))
                dropped.add(to.value)
    for parameter in kernel.function.params.params:
        uses = {each for each in find(kernel.function.body, cst.Name) if each.value == parameter.name.value}
        if uses and uses <= dropped and (passed := launch.argument(parameter.name.value)):
            edits.drop(kernel.function.params, parameter)
            edits.drop(launch.call, passed)
            for statement in host.neighbours(launch.statement):
                made = assignment(statement)
                is_for_it = made and {made[0]} == mentioned(passed) and host.reads(host[made[1]]) == [passed.value]
                if is_for_it and not any(line.comment for line in getattr(statement, "leading_lines", ())):
                    edits.remove(statement)


RULE = Rule(
    name="native-atomics",
    technique="relaxed fp32 atomics",
    hypothesis="The atomics only add, so they need no fence, and in fp32 they are one instruction and not a loop.",
    answers=(Cause.HELPER_PASSES,),
    find=_find,
)
