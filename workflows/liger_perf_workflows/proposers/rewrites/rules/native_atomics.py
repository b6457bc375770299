"""Sums that many programs add to are kept in fp32, and their atomics order nothing.

A scalar 16-bit atomic add compiles to a compare-and-swap loop, and the default ordering puts a fence before each try.
"""

from collections.abc import Iterator

import libcst as cst

from liger_perf_workflows.optimize.diagnosis import Cause
from liger_perf_workflows.proposers.rewrites.edits import Edits
from liger_perf_workflows.proposers.rewrites.kernel import ATOMIC_ADD, Access, Kernel
from liger_perf_workflows.proposers.rewrites.project import KernelCall, Project
from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.proposers.rewrites.syntax import argument, assignment, code, find, mentioned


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
        if launch and not project.is_used_elsewhere(kernel):
            pointers = dict.fromkeys(each.pointer for each in atomics if not each.address.is_block)
            widened = [pointer for pointer in pointers if _widen_buffer(launch, pointer, edits)]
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


def _widen_buffer(launch: KernelCall, pointer: str | None, edits: Edits) -> bool:
    host, passed, beside = launch.host, launch.argument(pointer), launch.host.neighbours(launch.statement)
    buffer = launch.given(pointer)
    made = next((each for each in host.calls("torch.zeros") if host[each] is buffer), None)
    if not passed or not buffer or not made or not isinstance(passed.value, cst.Name) or host.loops_around(launch.call):
        return False
    dtype, later = argument(made, None, "dtype"), beside[beside.index(launch.statement) + 1 :]
    is_untouched = all({launch.statement, *later}.intersection(host.around(each)) for each in host.reads(buffer))
    is_one_name = {each.value for each in host.reads(buffer)} == {passed.value.value}
    # Only a dtype taken from another tensor can be a 16-bit one, and it has to mean the same after the launch.
    if not dtype or host[dtype.value].op != ".dtype" or not is_untouched or not is_one_name:
        return False
    if any(each.op != "parameter" for each in host[dtype.value].args):
        return False
    narrow = code(dtype.value)
    edits.replace(dtype.value, f"torch.float32 if {narrow} in (torch.float16, torch.bfloat16) else {narrow}")
    edits.after(launch.statement, f"{passed.value.value} = {passed.value.value}.to({narrow})")
    return True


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
