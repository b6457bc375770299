"""The host's loops over chunks that an edit bears on. A single turn shows nothing of how chunks fit together."""

import ast
import re
from collections.abc import Iterator

from liger_perf_workflows.coverage.statements import Statement

_OVER_CHUNKS = re.compile(r"\b(range|zip|split|chunk)\(")


def loops_affected(statements: list[Statement], edited: list[Statement]) -> Iterator[ast.expr]:
    """What each loop of one function goes over, if it holds an edited statement or its turns follow from one."""
    changed, nodes = _following_from(edited, statements), {each.node for each in edited}
    for each in statements:
        if isinstance(loop := each.node, ast.For) and not each.in_kernel:
            is_affected = changed & _names(loop.iter, ast.Load) or nodes.intersection(ast.walk(loop))
            if is_affected and _OVER_CHUNKS.search(ast.unparse(loop.iter)):
                yield loop.iter


def _following_from(edited: list[Statement], statements: list[Statement]) -> set[str]:
    names = set[str]()
    for each in statements:
        if each in edited or names & _names(each.header, ast.Load):
            names |= _names(each.header, ast.Store)
    return names


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, use)}
