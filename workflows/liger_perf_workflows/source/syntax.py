"""Small questions about a LibCST tree."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import TypeVar

import libcst as cst

Node = TypeVar("Node", bound=cst.CSTNode)

BINDERS = cst.AssignTarget | cst.AugAssign | cst.AnnAssign | cst.For | cst.NamedExpr

# Layout, and the names that aren't variables.
_NOT_CODE = ("whitespace", "leading_lines", "trailing", "comma", "lpar", "rpar", "attr", "keyword")
_PRINTER = cst.Module([])


def code(node: cst.CSTNode) -> str:
    return _PRINTER.code_for_node(node)


def operand(node: cst.BaseExpression) -> str:
    """The code, in parentheses unless it binds tighter than any operator."""
    is_tight = node.lpar or isinstance(node, cst.Name | cst.Attribute | cst.Call | cst.Subscript | cst.BaseNumber)
    return code(node) if is_tight else f"({code(node)})"


def children(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    for field in fields(node):
        if not field.name.startswith(_NOT_CODE):
            held = getattr(node, field.name)
            several = held if isinstance(held, list | tuple) else [held]
            yield from (each for each in several if isinstance(each, cst.CSTNode))


def walk(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    yield node
    for child in children(node):
        yield from walk(child)


def find(node: cst.CSTNode, kind: type[Node]) -> list[Node]:
    return [each for each in walk(node) if isinstance(each, kind)]


def mentioned(node: cst.CSTNode) -> set[str]:
    return {each.value for each in find(node, cst.Name)}


def assigned(node: cst.CSTNode) -> set[str]:
    return {name for each in walk(node) if isinstance(each, BINDERS) for name in mentioned(each.target)}


def bound(node: cst.CSTNode) -> set[str]:
    """Unlike `assigned`, not the `x` or the `i` of `x[i] = 0`."""
    return {each.value for each in _targets(node)}


def read(node: cst.CSTNode) -> set[str]:
    targets = set(_targets(node))
    return {each.value for each in find(node, cst.Name) if each not in targets}


def _targets(node: cst.CSTNode) -> Iterator[cst.Name]:
    waiting = [each.target for each in walk(node) if isinstance(each, BINDERS | cst.CompFor)]
    waiting += [each.name for each in find(node, cst.AsName)]
    while waiting:
        match waiting.pop():
            case cst.Name() as name:
                yield name
            case cst.Tuple(elements=parts) | cst.List(elements=parts):
                waiting += [each.value for each in parts]


def standalone(node: cst.BaseExpression) -> str:
    """Code that is valid on its own, though it may have stood between a call's parentheses."""
    return operand(node) if "\n" in code(node) else code(node)


def simple(statement: cst.CSTNode) -> cst.BaseSmallStatement | None:
    """What a line holds, if it is one simple statement."""
    return statement.body[0] if isinstance(statement, cst.SimpleStatementLine) and len(statement.body) == 1 else None


def assignment(statement: cst.CSTNode) -> tuple[str, cst.BaseExpression] | None:
    match simple(statement):
        case cst.Assign(targets=[cst.AssignTarget(target=cst.Name(value=name))], value=value):
            return name, value
    return None


def statements(owner: cst.CSTNode | None) -> Sequence[cst.BaseStatement]:
    """The block of a function, loop, `if` or `else`. An `elif` is a block of one statement."""
    body = getattr(owner, "body", None)
    return body.body if isinstance(body, cst.IndentedBlock) else ()


def otherwise(branch: cst.If) -> Sequence[cst.BaseStatement]:
    return [branch.orelse] if isinstance(branch.orelse, cst.If) else statements(branch.orelse)


def argument(call: cst.Call, position: int | None, keyword: str = "") -> cst.Arg | None:
    positional = dict(enumerate(each for each in call.args if each.keyword is None and not each.star))
    named = (each for each in call.args if each.keyword and each.keyword.value == keyword)
    return next(named, None if position is None else positional.get(position))


def first_code(function: cst.FunctionDef) -> cst.BaseStatement:
    """The first statement after the docstring."""
    return statements(function)[function.get_docstring() is not None]
