"""A sum that a loop only adds to is kept for each lane, and reduced once after the loop."""

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.source.syntax import assigned, code, find, first_code, mentioned, operand, simple
from liger_perf_workflows.source.triton_kernel import Kernel
from liger_perf_workflows.source.values import Value

# Over all of a kernel's sums. At the default of 4 warps, that is 64 more registers for each thread.
_MOST_LANES = 8192


@dataclass(frozen=True)
class _Addition:
    """`total += tl.sum(block)`, or the same spelled out."""

    statement: cst.AugAssign | cst.Assign
    total: str
    call: cst.Call
    summed: cst.BaseExpression


def _find(project: Project) -> Iterator[Rewrite]:
    for kernel in project.kernels:
        # A reduction also makes the lanes wait for each other, which those that read each other's stores need.
        if not kernel.is_plain or not kernel.rereads_only_in_place() or (size := _only_size(kernel)) is None:
            continue
        if not all(each.overlaps_only_in_place for each in project.launches if each.kernel is kernel):
            continue
        additions = {call: found for call in kernel.reductions if (found := _addition(kernel, call))}
        loops = {each: _outermost(kernel, each, list(additions.values())) for each in additions.values()}
        # One reduction that stays in a loop keeps its wait, so the others would gain little by going.
        stuck = {
            tuple(kernel.loops_around(call)[:1])
            for call in kernel.reductions
            if call not in additions or not loops[additions[call]]
        }
        late: dict[tuple[cst.For, str], list[_Addition]] = {}
        for each, loop in loops.items():
            if loop and tuple(kernel.loops_around(each.statement)[:1]) not in stuck:
                late.setdefault((loop, each.total), []).append(each)
        if late:
            yield Rewrite(kernel.name, _edits(kernel, late, size))


def _only_size(kernel: Kernel) -> str | None:
    """The constant that is the length of every block."""
    ranges = [kernel[each] for each in kernel.calls("tl.arange")]
    shapes = [kernel[each].given(0, "shape") for each in kernel.calls("tl.zeros", "tl.full")]
    sizes = {each.given(1, "end") for each in ranges} | {size for each in shapes if each for size in each.args}
    is_from_zero = all((start := each.given(0, "start")) and start.text == "0" for each in ranges)
    match list(sizes):
        case [size] if size and size.op == "parameter" and is_from_zero:
            return size.text if size.text not in assigned(kernel.function) else None
    return None


def _addition(kernel: Kernel, call: cst.Call) -> _Addition | None:
    summed, *options = kernel[call].args
    is_whole = all(each.op != "keyword" or each.text == "axis" for each in options) and len(options) <= 1
    if kernel[call].op != "tl.sum" or not summed.is_block or not is_whole:
        return None
    match statement := simple(kernel.statement(call)):
        case cst.AugAssign(target=cst.Name() as total, operator=cst.AddAssign() | cst.SubtractAssign(), value=term):
            pass
        case cst.Assign(
            targets=[only], value=cst.BinaryOperation(left=cst.Name() as total, operator=cst.Add(), right=term)
        ) if code(only.target) == code(total):
            pass
        case _:
            return None
    is_widened = code(term) == f"{code(call)}.to(tl.float32)"
    is_addition = (term is call or is_widened) and _is_one_float(kernel[total])
    return _Addition(statement, total.value, call, kernel.first_operand(call)) if is_addition else None


def _is_one_float(total: Value) -> bool:
    """An fp32 scalar. A loop can't change a variable's type, so its first value tells."""
    if total.op in ("carried", "Add", "Subtract", "either"):
        return not total.is_block and all(map(_is_one_float, total.args[: 1 + (total.op == "either")]))
    if total.op in ("tl.zeros", "tl.full"):
        dtype = total.given(1 + (total.op == "tl.full"), "dtype")
        return not total.is_block and dtype is not None and dtype.text == "tl.float32"
    return total.op == "literal" and total.is_float


def _outermost(kernel: Kernel, addition: _Addition, additions: list[_Addition]) -> cst.For | None:
    """The outermost loop that does nothing with the total but add sums to it."""
    own = {its.statement for its in additions if its.total == addition.total and its.total not in mentioned(its.summed)}
    found = None
    for loop in kernel.loops_around(addition.statement):
        uses = [each for each in find(loop, cst.Name) if each.value == addition.total]
        if not isinstance(loop, cst.For) or not all(own.intersection(kernel.around(each)) for each in uses):
            break
        found = loop if _is_set_before(kernel, addition.total, loop) else found
    return found


def _is_set_before(kernel: Kernel, total: str, loop: cst.For) -> bool:
    """Not only in a branch that the loop's own branches may mirror."""
    holders = [each for each in kernel.around(loop) if isinstance(each, cst.IndentedBlock)]
    earlier = [each for block in holders for each in block.body if kernel.runs_before(each, loop)]
    return any(total in assigned(each) for each in earlier if simple(each))


def _edits(kernel: Kernel, late: dict[tuple[cst.For, str], list[_Addition]], size: str) -> Edits:
    edits, flag = Edits(), kernel.unused_name("SUM_LATE")
    edits.before(
        first_code(kernel.function),
        "# With one sum for each lane, a loop has no reduction to wait for. Wider blocks leave no registers for that.\n"
        f"{flag}: tl.constexpr = {size} <= {_MOST_LANES >> (len(late) - 1).bit_length()}",
    )
    names = {each: kernel.unused_name(f"{each[1]}_lanes") for each in late}
    for loop in dict.fromkeys(loop for loop, _ in late):
        own = [each for each in late if each[0] is loop]
        zeros = f"tl.zeros(({size} if {flag} else 1,), dtype=tl.float32)"
        edits.open(loop, "\n".join(f"{names[each]} = {zeros}" for each in own))
        for each in own:
            for addition in late[each]:
                _add_to(names[each], flag, addition, edits)
            edits.after(loop, f"{each[1]} += tl.sum({names[each]}, axis=0)")
    return edits


def _add_to(lanes: str, flag: str, addition: _Addition, edits: Edits) -> None:
    summed = code(addition.summed)
    is_loose = "\n" in summed or isinstance(addition.summed, cst.IfExp)
    term = f"{operand(addition.summed) if is_loose else summed} if {flag} else {code(addition.call)}"
    edits.replace(addition.statement.value, term)
    operator = getattr(addition.statement, "operator", cst.AddAssign())
    edits.change(addition.statement, lambda old: cst.AugAssign(cst.Name(lanes), operator, old.value))


RULE = Rule(
    name="late-sums",
    technique="sums after the loop",
    hypothesis="A reduction in each round makes the warps wait for each other, with no load under way meanwhile.",
    answers=(Cause.FEW_PROGRAMS, Cause.REGISTERS),
    find=_find,
)
