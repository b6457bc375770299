"""A small kernel adds up the programs' partial sums and casts the total, in place of two launches of PyTorch's."""

from collections.abc import Iterator

import libcst as cst

from liger_perf_workflows.generator.partial_sums import summing_code
from liger_perf_workflows.liger.paths import SHARED_HELPERS
from liger_perf_workflows.proposers.launch_settings.knobs import MULTIPROCESSOR_COUNT
from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.flow import Flow
from liger_perf_workflows.source.op_files import KernelCall, Project
from liger_perf_workflows.source.syntax import code, mentioned, statements
from liger_perf_workflows.source.values import Value, literal, value

_HELPER = "sum_partials"
_HELPER_CODE = summing_code(_HELPER)
_IMPORTS_NEEDED = frozenset({"import torch", "import triton", "import triton.language as tl"})
_FLOAT32 = {value("global", text=each) for each in ("torch.float32", "torch.float")}
_NONE = value("global", text="None")
_OF_GIVEN_SIZES = ("torch.empty", "torch.zeros", ".new_empty()", ".new_zeros()")
_MOST_FIXED_ROWS = 1024


def _find(project: Project) -> Iterator[Rewrite]:
    shared = project.source(SHARED_HELPERS)
    if not _IMPORTS_NEEDED.issubset(shared.split("\n")) or (_HELPER in shared and _HELPER_CODE not in shared):
        return
    for host in project.hosts:
        if not project.is_free(host.path, _HELPER) and f"utils import {_HELPER}\n" not in project.sources[host.path]:
            continue
        edits, writers = Edits(), list[KernelCall]()
        guards: dict[cst.BaseStatement, str] = {}
        for call in host.calls(".sum()", "torch.sum"):
            launches = _writers(project, host, call)
            if launches and (guard := _device_guard(host, call, launches)) is not None:
                _replace(edits, host, call)
                writers += launches
                guards[host.statement(call)] = guard
        if not writers:
            continue
        for statement, guard in guards.items():
            if guard:
                edits.nest(statement, guard)
        yield Rewrite(writers[0].kernel.name, edits, (_HELPER, _HELPER_CODE))


def _writers(project: Project, host: Flow, call: cst.Call) -> list[KernelCall]:
    """The launches that fill the buffer. Empty unless the call sums the rows of such a buffer, and does no more."""
    summed, *others = host[call].args
    if [each.args[0] if each.text in ("dim", "axis") else each for each in others] != [literal(0)]:
        return []
    buffers = {each for each in summed.alternatives if each is not _NONE}
    if not buffers or not all(map(_has_few_rows, buffers)) or statements(host.statement(call)):
        return []
    # Neither shows in the buffer's value.
    changed = (each.args[0] for each in host.values.values() if each.op.endswith("_()") and each.args)
    has_own_names = any(isinstance(each, cst.BaseComp | cst.Lambda) for each in host.around(call))
    if has_own_names or any(buffers.intersection(each.alternatives) for each in changed):
        return []
    own = [each for each in project.launches if each.host is host and each.kernel.path == host.path]
    return [each for each in own if any(buffers & set(host[its.value].alternatives) for its in each.call.args)]


def _has_few_rows(buffer: Value) -> bool:
    """One program walks all of them, which suits a row for each multiprocessor and not a row for each token."""
    is_fp32 = buffer.op in _OF_GIVEN_SIZES and buffer.given(None, "dtype") in _FLOAT32
    return is_fp32 and len(buffer.sizes) == 2 and _is_few(buffer.sizes[0])


def _is_few(count: Value) -> bool:
    if count.op == "either":
        # The other branches are other vendors'.
        return any(any(map(_counts_multiprocessors, each.parts)) and _is_few(each) for each in count.alternatives)
    if count.op in ("min", "Multiply"):
        return (any if count.op == "min" else all)(map(_is_few, count.args))
    return _counts_multiprocessors(count) or (
        count.text.isdigit() and count.op == "literal" and int(count.text) <= _MOST_FIXED_ROWS
    )


def _counts_multiprocessors(count: Value) -> bool:
    return bool(MULTIPROCESSOR_COUNT.fullmatch(count.op))


def _device_guard(host: Flow, call: cst.Call, launches: list[KernelCall]) -> str | None:
    """Triton launches on the current device, so the new launch needs the others' `with`. None if it can't have it."""
    around = {each for launch in launches for each in host.around(launch.call) if isinstance(each, cst.With)}
    items = [(each, item.item) for each in around - set(host.around(call)) for item in each.items]
    # A variable may hold a guard too, and can be entered only once.
    guards = [(each, item) for each, item in items if "device" in code(item) or not isinstance(item, cst.Call)]
    if not guards:
        return ""
    for guard, item in guards:
        always_ran = host.parent(guard) in host.around(call)
        if (
            not always_ran
            or not isinstance(item, cst.Call)
            or mentioned(item) & host.rebound(guard, host.statement(call))
        ):
            return None
    return f"with {code(guards[0][1])}:" if len({code(item) for _, item in guards}) == 1 else None


def _replace(edits: Edits, host: Flow, call: cst.Call) -> None:
    summed = host.first_operand(call)
    match host.parent(host.parent(call)):
        case cst.Call(func=cst.Attribute(attr=cst.Name("to")) as method, args=[to]) as cast:
            if method.value is call and host[to.value].op == ".dtype":
                edits.replace(cast, f"{_HELPER}({code(summed)}, {code(to.value)})")
                return
    edits.replace(call, f"{_HELPER}({code(summed)}, torch.float32)")


RULE = Rule(
    name="partial-sums",
    technique="one launch to add the partial sums",
    hypothesis="PyTorch's sum over a few rows has too few threads, and its cast is one more launch.",
    answers=(Cause.HELPER_PASSES,),
    find=_find,
)
