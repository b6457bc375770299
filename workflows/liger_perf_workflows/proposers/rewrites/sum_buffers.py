"""The zeroed buffers that a launch adds to, kept in fp32 while it runs."""

from dataclasses import dataclass
from functools import reduce

import libcst as cst

from liger_perf_workflows.proposers.rewrites.edits import Edits
from liger_perf_workflows.proposers.rewrites.flow import Flow
from liger_perf_workflows.proposers.rewrites.project import KernelCall
from liger_perf_workflows.proposers.rewrites.syntax import argument, assignment, code, first_code
from liger_perf_workflows.proposers.rewrites.values import Value

# No shape takes part in these, or comes of them.
_ARITHMETIC = ("FloorDivide", "Modulo", "Subtract")
_NUMBERS = ("literal", "unpacked", "len", ".numel()", *_ARITHMETIC)


@dataclass(frozen=True)
class SumBuffer:
    pointer: str
    passed: cst.Arg
    made: cst.Call
    dtype: cst.BaseExpression

    @property
    def name(self) -> str:
        return code(self.passed.value)


def sum_buffer(launch: KernelCall, pointer: str | None) -> SumBuffer | None:
    """None unless it may hold 16-bit numbers, and nothing sees it before the launch."""
    host, passed, beside = launch.host, launch.argument(pointer), launch.host.neighbours(launch.statement)
    buffer = launch.given(pointer)
    made = next((each for each in host.calls("torch.zeros") if host[each] is buffer), None)
    if not pointer or not passed or not buffer or not made or host.loops_around(launch.call):
        return None
    dtype, later = argument(made, None, "dtype"), beside[beside.index(launch.statement) + 1 :]
    is_untouched = all({launch.statement, *later}.intersection(host.around(each)) for each in host.reads(buffer))
    is_one_name = {each.value for each in host.reads(buffer)} == {code(passed.value)}
    # Only a dtype taken from another tensor can be a 16-bit one, and it has to mean the same after the launch.
    if not dtype or host[dtype.value].op != ".dtype" or not is_untouched or not is_one_name:
        return None
    if any(each.op != "parameter" for each in host[dtype.value].args):
        return None
    return SumBuffer(pointer, passed, made, dtype.value)


def widen(launch: KernelCall, buffers: list[SumBuffer], edits: Edits) -> None:
    if len(buffers) > 1 and _can_share(launch, buffers):
        _share(launch, buffers, edits)
    else:
        for each in buffers:
            edits.replace(each.dtype, _widened(code(each.dtype)))
    for each in buffers:
        edits.after(launch.statement, f"{each.name} = {each.name}.to({code(each.dtype)})")


def _widened(dtype: str) -> str:
    return f"torch.float32 if {dtype} in (torch.float16, torch.bfloat16) else {dtype}"


def _can_share(launch: KernelCall, buffers: list[SumBuffer]) -> bool:
    """They are vectors of one length, made one after the other, and the launch takes nothing of them but pointers."""
    host, beside = launch.host, launch.host.neighbours(launch.statement)
    made = [host.statement(each.made) for each in buffers]
    if any(each not in beside for each in made) or len({each.name for each in buffers}) < len(buffers):
        return False
    first, *others = sorted(made, key=beside.index)
    lengths = {tuple(host[each.made].sizes) for each in buffers}
    in_launch = [its for each in buffers for its in host.reads(host[each.made]) if launch.call in host.around(its)]
    return (
        beside[beside.index(first) + 1 :][: len(others)] == others
        and all(assignment(its) == (each.name, each.made) for its, each in zip(made, buffers, strict=True))
        and not any("#" in code(each) for each in (*others, *(buffer.made for buffer in buffers)))
        and [len(each) for each in lengths] == [1]
        and _is_number(host, lengths.pop()[0])
        and len(in_launch) == len(buffers)
    )


def _is_number(host: Flow, size: Value) -> bool:
    is_item = size.op == "Subscript" and size.args[0].op == ".shape" and not size.uses("Slice")
    return (
        is_item
        or size.op in _NUMBERS
        or any(size in each.args for each in host.values.values() if each.op in _ARITHMETIC)
    )


def _share(launch: KernelCall, buffers: list[SumBuffer], edits: Edits) -> None:
    """Each fill and each cast is a launch, and a small call has no time for more of them.

    The kernel gets one pointer and offsets: torch.compile copies a tensor for each pointer that is written through.
    """
    host, kernel, (first, *others) = launch.host, launch.kernel, buffers
    sums, dtype = host.unused_name("sums"), host.unused_name("sum_dtype")
    common = reduce("torch.promote_types({}, {})".format, (code(each.dtype) for each in buffers))
    size = first.made.args[0].value
    length = size.elements[0].value if isinstance(size, cst.Tuple | cst.List) else size.with_changes(lpar=(), rpar=())
    rest = "".join(
        f", {code(each.keyword)}={code(each.value)}"
        for each in first.made.args
        if each.keyword and each.value is not first.dtype
    )
    opening, *gone = sorted(
        (host.statement(each.made) for each in buffers), key=host.neighbours(launch.statement).index
    )
    choice = cst.ensure_type(cst.parse_statement(f"{dtype} = {common}"), cst.SimpleStatementLine)
    edits.change(opening, lambda old: old.with_changes(body=choice.body))
    edits.after(
        opening,
        "# The sums share one buffer, so that they take one fill and one cast.\n"
        f"{sums} = torch.zeros(({len(buffers)}, {code(length)}), dtype={_widened(dtype)}{rest})",
    )
    for statement in gone:
        edits.remove(statement)
    edits.replace(first.passed.value, sums)
    for row, each in enumerate(others, start=1):
        offset = kernel.unused_name(f"{each.pointer.removesuffix('_ptr')}_offset")
        edits.replace(kernel.function.params.params[kernel.parameters.index(each.pointer)].name, offset)
        edits.before(first_code(kernel.function), f"{each.pointer} = {first.pointer} + {offset}")
        edits.replace(each.passed.value, f"{row} * {sums}.stride(0)".removeprefix("1 * "))
        if each.passed.keyword:
            edits.replace(each.passed.keyword, offset)
    edits.after(launch.statement, f"{', '.join(each.name for each in buffers)} = {sums}.to({dtype}).unbind()")
