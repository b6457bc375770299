"""A clone that exists for a kernel to overwrite goes: the kernel reads the original, and writes a new tensor."""

from collections.abc import Iterator

import libcst as cst

from liger_perf_workflows.proposers.rewrites.lean_mode import LEAN, Dispatch, dispatch_to
from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.flow import Flow, leaves
from liger_perf_workflows.source.full_writes import fills
from liger_perf_workflows.source.op_files import KernelCall, Project
from liger_perf_workflows.source.syntax import assigned, code, find
from liger_perf_workflows.source.tensors import is_stride
from liger_perf_workflows.source.triton_kernel import LOAD, STORE
from liger_perf_workflows.source.values import Value


def _find(project: Project) -> Iterator[Rewrite]:
    for launch in project.sole_launches():
        for tensor, source, target in _overwritten(launch):
            dispatch = dispatch_to(project, launch.host) if tensor.op == "parameter" else None
            if (
                edits := _across(project, dispatch, launch, tensor, target)
                if dispatch
                else _within(launch, tensor, source)
            ):
                yield Rewrite(launch.kernel.name, edits)
                break


def _overwritten(launch: KernelCall) -> Iterator[tuple[Value, str, str]]:
    """Tensors that are passed twice: as a pointer that is only read, and as one that is wholly written after that."""
    kernel = launch.kernel
    for tensor in dict.fromkeys(filter(None, (launch.given(each.pointer) for each in kernel.writes))):
        passed = [each for each in kernel.parameters if launch.given(each) is tensor]
        roles = {frozenset(access.op for access in kernel.through(each)): each for each in passed}
        source, target = roles.get(frozenset({LOAD})), roles.get(frozenset({STORE}))
        if len(passed) == 2 and source and target and fills(launch, target, tensor):
            have_own_strides = not _strides(launch, source, tensor) & _strides(launch, target, tensor)
            if have_own_strides and _reads_before_writing(launch, source, target):
                yield tensor, source, target


def _reads_before_writing(launch: KernelCall, source: str, target: str) -> bool:
    """Each element is read once, before it is written. A branch that returns at once may write without reading."""
    kernel, (read, *again) = launch.kernel, launch.kernel.through(source)
    columns = read.offsets[1:]
    later = kernel.accesses[kernel.accesses.index(read) :]
    return not again and all(
        each.offsets[1:] == columns if each in later else _then_returns(kernel, each.call)
        for each in kernel.through(target)
    )


def _then_returns(kernel: Flow, store: cst.Call) -> bool:
    *inner, _ = (each for each in kernel.around(store) if isinstance(each, cst.IndentedBlock))
    return any(leaves(each.body) for each in inner)


def _strides(launch: KernelCall, pointer: str, tensor: Value) -> set[str]:
    """The parameters through which the tensor's row stride reaches that pointer."""
    used = {
        part.text for each in launch.kernel.through(pointer) for part in each.address.parts if part.op == "parameter"
    }
    return {each for each in used if is_stride(launch.given(each), tensor, 0, 2)}


def _redirect(launch: KernelCall, pointer: str, tensor: Value, name: str, edits: Edits) -> None:
    for parameter in (pointer, *_strides(launch, pointer, tensor)):
        for read in launch.host.reads(tensor):
            if any(each is launch.argument(parameter) for each in launch.host.around(read)):
                edits.replace(read, name)


def _clone(host: Flow, tensor: Value | None) -> tuple[cst.Call, str] | None:
    """The call that made the tensor, if it is the clone of a parameter, and that parameter."""
    for call in host.calls(".clone()"):
        if host[call] is tensor and [each.op for each in host[call].args] == ["parameter"]:
            return call, code(cst.ensure_type(call.func, cst.Attribute).value)
    return None


def _within(launch: KernelCall, tensor: Value, source: str) -> Edits | None:
    host = launch.host
    if (cloned := _clone(host, tensor)) is None or host.statement(cloned[0]) not in host.neighbours(launch.statement):
        return None
    if cloned[1] in assigned(host.statement(cloned[0])):
        return None
    # The clone's values must be needed by the launch alone, and the original must still be what was cloned.
    names = [each for each in find(host.function, cst.Name) if cloned[0] not in host.around(each)]
    touched = [each for each in names if host.runs_before(cloned[0], each) and host.runs_before(each, launch.call)]
    if any(each.value == cloned[1] or each in host.reads(tensor) for each in touched):
        return None
    edits = Edits()
    edits.before(host.statement(cloned[0]), f"{cloned[1]} = {cloned[1]}.contiguous()")
    edits.replace(cloned[0], f"torch.empty_like({cloned[1]})")
    _redirect(launch, source, tensor, cloned[1], edits)
    return edits


def _across(project: Project, dispatch: Dispatch, launch: KernelCall, tensor: Value, target: str) -> Edits | None:
    host, caller, given = launch.host, dispatch.caller, dispatch.given(tensor.text)
    if given is None or (cloned := _clone(caller, given)) is None or dispatch.result(tensor) is None:
        return None
    # The caller passes the clone on, and gets the result from what the backend returns.
    if len(caller.reads(given)) != 1 or launch.statement not in host.function.body.body:
        return None
    earlier = [each for each in host.reads(tensor) if host.runs_before(each, launch.call)]
    if not all(host.values.get(host.parent(each), tensor).op in (".shape", ".device", ".dtype") for each in earlier):
        return None
    edits, name = Edits(), host.unused_name("output")
    dispatch.add_mode(project, edits)
    edits.replace(cloned[0], f"{cloned[1]}.contiguous() if {LEAN} else {code(cloned[0])}")
    edits.before(
        launch.statement,
        f"\n# In {LEAN} mode the input is left as it is, so the caller needs no copy of it.\n"
        f"{name} = torch.empty_like({tensor.text}) if {LEAN} else {tensor.text}",
    )
    _redirect(launch, target, tensor, name, edits)
    match launch.argument(target):
        case cst.Arg(comma=cst.Comma(whitespace_after=cst.ParenthesizedWhitespace(first_line=end))) if end.comment:
            edits.change(end.comment, lambda old: cst.Comment(f"{old.value}, except in {LEAN} mode"))
    for read in host.reads(tensor):
        if read not in earlier and launch.call not in host.around(read):
            edits.replace(read, name)
    return edits


RULE = Rule(
    name="needless-copy",
    technique="no copy of the input",
    hypothesis="The kernel overwrites all of the clone, so it can read the original, and the copy's two passes go.",
    answers=(Cause.HELPER_PASSES,),
    find=_find,
)
