"""The zeroed buffers that a launch adds to, kept in fp32 while it runs."""

import re
from dataclasses import dataclass
from functools import partial, reduce

import libcst as cst

from liger_perf_workflows.proposers.rewrites.plain_sizes import round_up_plainly
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.flow import Flow
from liger_perf_workflows.source.op_files import KernelCall
from liger_perf_workflows.source.syntax import (
    argument,
    assigned,
    assignment,
    code,
    first_code,
    mentioned,
    operand,
    simple,
)
from liger_perf_workflows.source.tensors import is_size
from liger_perf_workflows.source.values import Value

# No shape takes part in these, or comes of them.
_ARITHMETIC = ("FloorDivide", "Modulo", "Subtract")
_NUMBERS = ("literal", "len", ".numel()", *_ARITHMETIC)


@dataclass(frozen=True)
class SumBuffer:
    pointer: str
    passed: cst.Arg
    made: cst.Call
    dtype: cst.BaseExpression
    # The launch, or the `with` around it. The buffer is cast back behind this statement.
    last_use: cst.BaseStatement

    @property
    def name(self) -> str:
        return code(self.passed.value)


def sum_buffer(launch: KernelCall, pointer: str | None) -> SumBuffer | None:
    """None unless it may hold 16-bit numbers, and nothing sees it before the launch."""
    host, passed, buffer = launch.host, launch.argument(pointer), launch.given(pointer)
    made = next((each for each in host.calls("torch.zeros") if host[each] is buffer), None)
    if not pointer or not passed or not buffer or not made or host.loops_around(launch.call):
        return None
    dtype, last_use = argument(made, None, "dtype"), _outside_guards(host, launch.statement, host.statement(made))
    # Only a dtype taken from another tensor can be a 16-bit one, and it has to mean the same after the launch.
    if not dtype or host[dtype.value].op != ".dtype" or not simple(launch.statement):
        return None
    if not _outlasts(launch, dtype.value, host.statement(made), last_use):
        return None
    beside = host.neighbours(last_use)
    may_read = {launch.statement, *beside[beside.index(last_use) + 1 :]}
    is_untouched = all(may_read.intersection(host.around(each)) for each in host.reads(buffer))
    is_one_name = {each.value for each in host.reads(buffer)} == {code(passed.value)}
    return SumBuffer(pointer, passed, made, dtype.value, last_use) if is_untouched and is_one_name else None


def _outlasts(launch: KernelCall, value: cst.BaseExpression, start: cst.BaseStatement, end: cst.BaseStatement) -> bool:
    """None of its names is bound again from `start` to behind `end`, which holds the launch."""
    return not mentioned(value) & (launch.host.rebound(start, launch.call) | assigned(end))


def _outside_guards(host: Flow, statement: cst.BaseStatement, made: cst.BaseStatement) -> cst.BaseStatement:
    owner = host.parent(host.parent(statement))
    is_guarded = isinstance(owner, cst.With) and owner not in host.around(made)
    return _outside_guards(host, cst.ensure_type(owner, cst.With), made) if is_guarded else statement


def widen(launch: KernelCall, buffers: list[SumBuffer], edits: Edits) -> None:
    if len(buffers) > 1 and _are_gradients(launch, buffers) and _can_share(launch, buffers):
        _share(launch, buffers, edits)
    else:
        for each in buffers:
            edits.replace(each.dtype, _widened(code(each.dtype)))
    for each in buffers:
        edits.after(each.last_use, f"{each.name} = {_cast(each.name, code(each.dtype))}")
    if buffers:
        round_up_plainly(launch, edits)


def _cast(tensor: str, dtype: str) -> str:
    """By keyword, which PyTorch parses a microsecond or two sooner."""
    return f"{tensor}.to(dtype={dtype})"


def _widened(dtype: str) -> str:
    return f"torch.float32 if {dtype} in (torch.float16, torch.bfloat16) else {dtype}"


def _are_gradients(launch: KernelCall, buffers: list[SumBuffer]) -> bool:
    """Autograd doesn't mind that they are views of one tensor, but a custom op does. A count would be rounded."""
    host, kernel = launch.host, launch.kernel
    is_custom_op = any("custom_op" in code(each) for each in host.function.decorators)
    added = [kernel[its.call].given(1, "val") for each in buffers for its in kernel.through(each.pointer)]
    return (
        bool(re.search("backward|bwd", host.name))
        and not is_custom_op
        and all(host[each.made] in host.results() for each in buffers)
        and all(each and each.is_float for each in added)
    )


def _can_share(launch: KernelCall, buffers: list[SumBuffer]) -> bool:
    """They are vectors of one length, made one after the other, and the launch takes nothing of them but pointers."""
    host, last_use = launch.host, buffers[0].last_use
    beside, made = host.neighbours(last_use), [host.statement(each.made) for each in buffers]
    if any(each not in beside for each in made) or len({each.name for each in buffers}) < len(buffers):
        return False
    first, *others = sorted(made, key=beside.index)
    lengths = {_length(host, each.made) for each in buffers}
    in_launch = [its for each in buffers for its in host.reads(host[each.made]) if launch.call in host.around(its)]
    return (
        beside[beside.index(first) + 1 :][: len(others)] == others
        and all(assignment(its) == (each.name, each.made) for its, each in zip(made, buffers, strict=True))
        and not any("#" in code(each) for each in (*others, *(buffer.made for buffer in buffers)))
        and len(lengths) == 1
        and None not in lengths
        # The length is read again behind the launch.
        and _outlasts(launch, _bare_length(buffers[0].made), first, last_use)
        and len(in_launch) == len(buffers)
    )


def _length(host: Flow, made: cst.Call) -> Value | None:
    """None unless the call gives one number, a dtype and a device, and nothing else."""
    size, *options = made.args
    if size.star or size.keyword or any(code(each.keyword or each) not in ("dtype", "device") for each in options):
        return None
    length = host[_bare_length(made)]
    is_only = host[made].sizes == [length]
    is_divided = any(length in each.args for each in host.values.values() if each.op in _ARITHMETIC)
    return length if is_only and (is_size(length) or is_divided or length.op in _NUMBERS) else None


def _bare_length(made: cst.Call) -> cst.BaseExpression:
    size = made.args[0].value
    return size.elements[0].value if isinstance(size, cst.Tuple | cst.List) and size.elements else size


def _share(launch: KernelCall, buffers: list[SumBuffer], edits: Edits) -> None:
    """Each fill and each cast is a launch, and a small call has no time for more of them.

    The kernel gets one pointer and offsets: torch.compile copies a tensor for each pointer that is written through.
    The buffer is flat, since `split_with_sizes` takes the host half as long as `unbind`.
    """
    host, kernel, (first, *others) = launch.host, launch.kernel, buffers
    sums, dtype = host.unused_name("sums"), host.unused_name("sum_dtype")
    common = reduce("torch.promote_types({}, {})".format, (code(each.dtype) for each in buffers))
    length = _bare_length(first.made).with_changes(lpar=(), rpar=())
    device = next(
        (f", device={code(its.value)}" for each in buffers if (its := argument(each.made, None, "device"))), ""
    )
    made = {host.statement(each.made) for each in buffers}
    opening, *gone = (each for each in host.neighbours(first.last_use) if each in made)
    choice = cst.ensure_type(cst.parse_statement(f"{dtype} = {common}"), cst.SimpleStatementLine)
    edits.change(opening, lambda old: old.with_changes(body=choice.body))
    edits.after(
        opening,
        "# The sums share one buffer, so that they take one fill and one cast.\n"
        f"{sums} = torch.zeros({len(buffers)} * {operand(length)}, dtype={_widened(dtype)}{device})",
    )
    for statement in gone:
        edits.remove(statement)
    edits.replace(first.passed.value, sums)
    for row, each in enumerate(others, start=1):
        offset = kernel.unused_name(f"{each.pointer}_offset")
        parameter = kernel.function.params.params[kernel.parameters.index(each.pointer)]
        edits.change(parameter, partial(cst.Param.with_changes, name=cst.Name(offset), annotation=None))
        note = "# The sums share one buffer, so this pointer arrives as an offset.\n" * (row == 1)
        edits.before(first_code(kernel.function), f"{note}{each.pointer} = {first.pointer} + {offset}")
        edits.replace(each.passed.value, f"{row} * {sums}.numel() // {len(buffers)}".removeprefix("1 * "))
        if each.passed.keyword:
            edits.replace(each.passed.keyword, offset)
    names, lengths = ", ".join(each.name for each in buffers), ", ".join([code(length)] * len(buffers))
    edits.after(first.last_use, f"{names} = {_cast(sums, dtype)}.split_with_sizes(({lengths}))")
