"""Makes a loop hold fewer of its products at once, which leaves room for larger chunks."""

from collections.abc import Sequence
from functools import partial

import libcst as cst

from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.flow import Flow
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.source.syntax import assignment, code, find, mentioned, statements, walk

_PRODUCTS = ("torch.mm", "torch.addmm", "torch.bmm", "torch.matmul")
_CASTS = ("to", "float")
_IN_PLACE = {cst.Divide: cst.DivideAssign, cst.Multiply: cst.MultiplyAssign}


def leaner(project: Project) -> Project | None:
    """Each product is scaled in place, and deleted after its last use. None if that changes nothing."""
    edits = Edits()
    for host in project.hosts:
        for loop in find(host.function, cst.For):
            body = statements(loop)
            for place, statement in enumerate(body):
                given = assignment(statement)
                if given and _is_a_new_product(given[1], project) and _lives_in(body[place:], given[0], host):
                    _make_lean(edits, given[0], body[place + 1 :], host)
    sources = project.sources | {path: edits.made_in(module).code for path, module in project.modules.items()}
    return Project(sources, project.others) if sources != project.sources else None


def _is_a_new_product(value: cst.BaseExpression | None, project: Project, depth: int = 1) -> bool:
    match value:
        case cst.BinaryOperation(operator=cst.MatrixMultiply()):
            return True
        case cst.Call(func=cst.Attribute(value=inner, attr=cst.Name(value=method))) if method in _CASTS:
            return _is_a_new_product(inner, project, depth)
        case cst.Call(func=function, args=args) if code(function) in _PRODUCTS:
            return not any(each.keyword and each.keyword.value == "out" for each in args)
        case cst.Call(func=cst.Name(value=name)) if depth:
            returns = [each for host in project.hosts if host.name == name for each in find(host.function, cst.Return)]
            return bool(returns) and all(_is_a_new_product(each.value, project, depth - 1) for each in returns)
    return False


def _lives_in(block: Sequence[cst.BaseStatement], name: str, host: Flow) -> bool:
    """The function names it nowhere else, and doesn't delete it itself."""

    def uses(nodes: Sequence[cst.CSTNode]) -> int:
        return sum(each.value == name for node in nodes for each in find(node, cst.Name))

    is_deleted = any(name in mentioned(each) for each in find(host.function, cst.Del))
    return uses(block) == uses([host.function]) and not is_deleted


def _make_lean(edits: Edits, name: str, following: Sequence[cst.BaseStatement], host: Flow) -> None:
    users, is_shared = [each for each in following if name in mentioned(each)], False
    for statement in users:
        match assignment(statement):
            case (target, cst.BinaryOperation(left=cst.Name(value=left), operator=operator, right=factor)) if (
                target == left == name and type(operator) in _IN_PLACE and _is_a_setting(factor, host) and not is_shared
            ):
                scaled = cst.AugAssign(cst.Name(name), _IN_PLACE[type(operator)](), factor)
                edits.change(statement, partial(cst.CSTNode.with_changes, body=[scaled]))
            case _:
                # After anything but a launch, another name may hold a view of it.
                is_shared |= not _is_a_launch(statement)
    if users:
        edits.after(users[-1], f"del {name}")


def _is_a_setting(factor: cst.BaseExpression, host: Flow) -> bool:
    """A number, or an argument that the function never treats as a tensor."""
    owners = {code(each.value) for each in walk(host.function) if isinstance(each, cst.Attribute | cst.Subscript)}
    return isinstance(factor, cst.BaseNumber) or code(factor) in set(host.parameters) - owners


def _is_a_launch(statement: cst.BaseStatement) -> bool:
    match statement:
        case cst.SimpleStatementLine(body=[cst.Expr(value=cst.Call(func=cst.Subscript()))]):
            return True
    return False
