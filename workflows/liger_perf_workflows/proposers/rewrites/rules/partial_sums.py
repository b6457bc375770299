"""A small kernel adds up the programs' partial sums and casts the total, in place of two launches of PyTorch's."""

from collections.abc import Iterator

import libcst as cst

from liger_perf_workflows.optimize.diagnosis import Cause
from liger_perf_workflows.proposers.rewrites.edits import Edits
from liger_perf_workflows.proposers.rewrites.flow import Flow
from liger_perf_workflows.proposers.rewrites.project import KernelCall, Project
from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.proposers.rewrites.syntax import code, find, mentioned, statements
from liger_perf_workflows.proposers.rewrites.values import Value, literal, value

_HELPER = "_sum_partials"
_HELPER_CODE = f'''

@triton.jit
def {_HELPER}_kernel(partials_ptr, total_ptr, n_rows, n_cols):
    cols = tl.program_id(0).to(tl.int64) * 16 + tl.arange(0, 16)
    sums = tl.zeros((256, 16), dtype=tl.float32)
    for start in range(0, n_rows, 256):
        rows = (start + tl.arange(0, 256)).to(tl.int64)
        mask = (rows < n_rows)[:, None] & (cols < n_cols)[None, :]
        sums += tl.load(partials_ptr + rows[:, None] * n_cols + cols[None, :], mask=mask, other=0.0)
    tl.store(total_ptr + cols, tl.sum(sums, axis=0), mask=cols < n_cols)


def {_HELPER}(partials, dtype):
    """`partials.sum(dim=0).to(dtype)` in one short launch, for a contiguous fp32 matrix of few rows."""
    n_rows, n_cols = partials.shape
    total = torch.empty(n_cols, dtype=dtype, device=partials.device)
    {_HELPER}_kernel[((n_cols + 15) // 16,)](partials, total, n_rows, n_cols)
    return total'''
_FLOAT32, _NONE = value("global", text="torch.float32"), value("global", text="None")


def _find(project: Project) -> Iterator[Rewrite]:
    for host in project.hosts:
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
        if project.is_free(host.path, _HELPER):
            edits.before(writers[0].kernel.function, _HELPER_CODE)
        yield Rewrite(writers[0].kernel.name, edits)


def _writers(project: Project, host: Flow, call: cst.Call) -> list[KernelCall]:
    """The launches that fill the buffer. Empty unless the call sums the rows of such a buffer, and does no more."""
    summed, *others = host[call].args
    if [each.args[0] if each.text in ("dim", "axis") else each for each in others] != [literal(0)]:
        return []
    buffers = {each for each in summed.alternatives if each is not _NONE}
    if not buffers or not all(map(_has_few_rows, buffers)) or statements(host.statement(call)):
        return []
    own = [each for each in project.launches if each.host is host and each.kernel.path == host.path]
    return [each for each in own if any(buffers & set(host[its.value].alternatives) for its in each.call.args)]


def _has_few_rows(buffer: Value) -> bool:
    """One program walks all of them, which suits a row for each multiprocessor and not a row for each token."""
    if buffer.op not in ("torch.empty", "torch.zeros") or buffer.given(None, "dtype") is not _FLOAT32:
        return False
    match buffer.sizes:
        case [rows, _]:
            return rows.op == "literal" or rows.uses(".multi_processor_count")
    return False


def _device_guard(host: Flow, call: cst.Call, launches: list[KernelCall]) -> str | None:
    """Triton launches on the current device, so the new launch needs the others' `with`. None if it can't have it."""
    around = {each for launch in launches for each in host.around(launch.call) if isinstance(each, cst.With)}
    items = {code(item.item) for each in around - set(host.around(call)) for item in each.items}
    match [each for each in items if "device" in each]:
        case []:
            return ""
        case [only] if not mentioned(cst.parse_expression(only)) & _assigned_since(host, launches[0], call):
            return f"with {only}:"
    return None


def _assigned_since(host: Flow, launch: KernelCall, call: cst.Call) -> set[str]:
    targets = (each for each in find(host.function, cst.AssignTarget) if host.runs_before(launch.call, each))
    return {name for each in targets if host.runs_before(each, host.statement(call)) for name in mentioned(each)}


def _replace(edits: Edits, host: Flow, call: cst.Call) -> None:
    summed = call.args[0].value if host[call].op == "torch.sum" else cst.ensure_type(call.func, cst.Attribute).value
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
