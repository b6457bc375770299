"""Fewer blocks stay in registers across a row's reduction.

Accumulators are updated before it, values that only later code needs are computed after it, and the scalars that
multiply its result are multiplied together before they meet a block.
"""

from collections.abc import Iterator, Sequence

import libcst as cst

from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.source.syntax import assigned, assignment, code, find, mentioned, operand, statements, walk
from liger_perf_workflows.source.triton_kernel import Kernel
from liger_perf_workflows.source.values import REDUCTIONS, Value


def _find(project: Project) -> Iterator[Rewrite]:
    for kernel in project.kernels:
        edits = Edits()
        loops = find(kernel.function, cst.For) if kernel.is_plain else []
        if any([_shorten(kernel, statements(loop), edits) for loop in loops]):  # noqa: C419 (each loop is edited)
            yield Rewrite(kernel.name, edits)


def _shorten(kernel: Kernel, body: Sequence[cst.BaseStatement], edits: Edits) -> bool:
    reducing = [place for place, each in enumerate(body) if _calls(kernel, each, kernel.reductions)]
    if not reducing:
        return False
    # Blocks that are computed just before the reduction, and that it doesn't need, can wait for it.
    place = first = reducing[0]
    sums = _calls(kernel, body[first], kernel.reductions)
    needed = {name for each in sums for name in mentioned(each)}
    can_lift = len({kernel[each] for each in sums}) == 1 and _is_unconditional(kernel, body[first], sums)
    while can_lift and place and _can_wait(kernel, body[place - 1], needed):
        place -= 1
    moved: list[cst.BaseStatement] = []
    for later, statement in enumerate(body[first + 1 :], start=first + 1):
        if _only_accumulates(kernel, statement):
            feeding = [each for each in body[first + 1 : later] if _feeds(kernel, each, statement)]
            moving = [each for each in body if each in (*moved, *feeding, statement)]
            crossings = ((each, other) for each in moving for other in body[place : body.index(each)])
            if not any(_conflict(each, other) for each, other in crossings if other not in moving):
                moved = moving
    if not moved:
        return False

    for statement in moved:
        edits.remove(statement)
    note = cst.EmptyLine(comment=cst.Comment("# Accumulated before the reduction, to free these inputs' registers."))
    comments = [line for line in getattr(moved[0], "leading_lines", ()) if line.comment]
    opening = moved[0].with_changes(leading_lines=[cst.EmptyLine(indent=False), *comments, note])
    edits.before(body[place], [opening, *moved[1:]])
    if place < first:
        name = kernel.unused_name("row_total")
        edits.before(body[place], f"\n{name} = {code(sums[0])}")
        for call in sums:
            edits.replace(call, name)
    _factor_scalars(kernel, body[first], edits)
    return True


def _calls(kernel: Kernel, statement: cst.BaseStatement, among: list[cst.Call]) -> list[cst.Call]:
    return [each for each in among if statement in kernel.around(each)]


def _is_unconditional(kernel: Kernel, statement: cst.BaseStatement, sums: list[cst.Call]) -> bool:
    """Whichever branch runs takes the sum, of values that the statement itself doesn't change."""
    if mentioned(sums[0]) & assigned(statement):
        return False
    if not isinstance(statement, cst.If):
        return isinstance(statement, cst.SimpleStatementLine)
    direct = {kernel.statement(each) for each in sums}
    return all(direct.intersection(statements(branch)) for branch in (statement, statement.orelse))


def _can_wait(kernel: Kernel, statement: cst.BaseStatement, needed: set[str]) -> bool:
    made = assignment(statement)
    return made is not None and made[0] not in needed and kernel[made[1]].is_block and not find(statement, cst.Call)


def _only_accumulates(kernel: Kernel, statement: cst.BaseStatement) -> bool:
    """It adds to a block that the loop carries, and needs neither memory nor a reduction."""
    if _reads_or_reduces(kernel, statement) or find(statement, cst.Return):
        return False
    added = list(_additions(statement))
    return any(_is_carried(kernel[total]) for total, _ in added) and not any(
        kernel[term].uses(*REDUCTIONS) for _, term in added
    )


def _feeds(kernel: Kernel, statement: cst.BaseStatement, addition: cst.BaseStatement) -> bool:
    """It names a term of the addition, and needs neither memory nor a reduction."""
    made = assignment(statement)
    return made is not None and made[0] in mentioned(addition) and not _reads_or_reduces(kernel, statement)


def _reads_or_reduces(kernel: Kernel, statement: cst.BaseStatement) -> bool:
    return bool(_calls(kernel, statement, [*kernel.reductions, *(each.call for each in kernel.accesses)]))


def _additions(statement: cst.BaseStatement) -> Iterator[tuple[cst.BaseExpression, cst.BaseExpression]]:
    """The two sides of each `total += term` or `total = total + term`."""
    for node in walk(statement):
        match node:
            case cst.AugAssign(target=total, value=term):
                yield total, term
            case cst.Assign(targets=[only], value=cst.BinaryOperation(left=total, operator=cst.Add(), right=term)):
                if code(only.target) == code(total):
                    yield total, term


def _is_carried(target: Value) -> bool:
    return target.op == "carried" and target.is_block


def _conflict(first: cst.BaseStatement, second: cst.BaseStatement) -> bool:
    return bool(assigned(first) & mentioned(second) or assigned(second) & mentioned(first) or find(second, cst.Return))


def _factor_scalars(kernel: Kernel, statement: cst.BaseStatement, edits: Edits) -> None:
    """`a * (b * block)` becomes `(a * b) * block`, where `b` holds the reduction and so sets the precision."""
    for product in find(statement, cst.BinaryOperation):
        match kernel[product], product.right:
            case Value("Multiply", (outer, Value("Multiply", (inner, block)))), cst.BinaryOperation():
                if not outer.is_block and not inner.is_block and inner.uses(*REDUCTIONS) and block.is_block:
                    edits.change(product, _regrouped)


def _regrouped(product: cst.BinaryOperation) -> cst.CSTNode:
    inner = cst.ensure_type(product.right, cst.BinaryOperation)
    outer = operand(product.left.with_changes(lpar=(), rpar=()))
    regrouped = cst.parse_expression(f"({code(inner.left)} * {outer}) * {operand(inner.right)}")
    return regrouped.with_changes(lpar=product.lpar, rpar=product.rpar)


RULE = Rule(
    name="live-ranges",
    technique="shorter live ranges",
    hypothesis="With the accumulators updated first and the scalars factored out, fewer blocks outlive the reduction.",
    answers=(Cause.SPILLS, Cause.REGISTERS),
    find=_find,
)
