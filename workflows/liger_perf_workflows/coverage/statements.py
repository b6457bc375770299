"""Which statements of a file an edit has changed, whatever it did to their layout."""

import ast
import copy
import difflib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from liger_perf_workflows.liger.top_level_names import without_docstrings

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_MIRRORED = {ast.Gt: ast.Lt, ast.GtE: ast.LtE}


@dataclass(frozen=True, eq=False)
class Statement:
    node: ast.stmt
    # The names of the classes and functions around it. A function's own `def` counts as inside it.
    scope: tuple[str, ...]
    # The condition or loop that it stands in, and which side of it.
    guard: str
    in_kernel: bool

    @functools.cached_property
    def header(self) -> ast.stmt:
        """Without the statements inside it."""
        header = copy.copy(self.node)
        for block in _BLOCKS:
            if isinstance(getattr(header, block, None), list):
                setattr(header, block, [])
        return header

    @functools.cached_property
    def key(self) -> tuple[tuple[str, ...], str, str]:
        return self.scope, self.guard, meaning(self.header)


@functools.lru_cache(maxsize=64)
def statements_of(source: str) -> list[Statement]:
    try:
        return list(_within(without_docstrings(ast.parse(source)).body, (), "", False))
    except (SyntaxError, ValueError):
        return []


def differing(before: list[Statement], after: list[Statement]) -> tuple[list[Statement], list[Statement]]:
    """Those that the edit removes or replaces, and those that it writes."""
    old, new = list[Statement](), list[Statement]()
    for scope in dict.fromkeys(each.scope for each in (*before, *after)):
        first, second = ([each for each in its if each.scope == scope] for its in (before, after))
        matcher = difflib.SequenceMatcher(None, [s.key for s in first], [s.key for s in second], autojunk=False)
        for _, i1, i2, j1, j2 in (opcode for opcode in matcher.get_opcodes() if opcode[0] != "equal"):
            # What a function did that is gone shows where it was called.
            old += first[i1:i2] if second else []
            new += second[j1:j2]
    return old, new


def as_copied(before: list[Statement], after: list[Statement]) -> Iterator[Statement]:
    """The old kernels, under the names of new ones that extend their names: a gated copy is an edit of its source."""
    old, new = ({each.scope[0] for each in its if len(each.scope) == 1 and each.in_kernel} for its in (before, after))
    for name in sorted(new - old):
        if source := max((each for each in old & new if name.startswith(f"{each}_")), key=len, default=None):
            yield from (replace(each, scope=(name,)) for each in before if each.scope == (source,))


def meaning(node: ast.AST) -> str:
    """The same for `a > b` and `b < a`, and for `a == b` and `b == a`."""
    return ast.dump(_Mirror().visit(copy.deepcopy(node)))


def is_kernel(function: ast.AST) -> bool:
    return any("triton.jit" in ast.unparse(each) for each in getattr(function, "decorator_list", ()))


def _within(body: list[ast.stmt], scope: tuple[str, ...], guard: str, in_kernel: bool) -> Iterator[Statement]:
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            inner = (*scope, node.name)
            yield Statement(node, inner, "", in_kernel or is_kernel(node))
            yield from _within(node.body, inner, "", in_kernel or is_kernel(node))
        elif not isinstance(node, ast.Pass):
            yield (statement := Statement(node, scope, guard, in_kernel))
            for block, inside in _blocks(node):
                its = guard if isinstance(node, ast.With) else f"{block} {meaning(statement.header)}"
                yield from _within(inside, scope, its, in_kernel)


def _blocks(node: ast.stmt) -> Iterator[tuple[str, list[ast.stmt]]]:
    for block in _BLOCKS:
        inside = getattr(node, block, [])
        if block in ("handlers", "cases"):
            yield from ((f"{block} {number}", each.body) for number, each in enumerate(inside))
        else:
            yield block, inside


class _Mirror(ast.NodeTransformer):
    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1 and (mirrored := _MIRRORED.get(type(node.ops[0]))):
            node = ast.Compare(node.comparators[0], [mirrored()], [node.left])
        elif len(node.ops) == 1 and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            first, second = sorted((node.left, node.comparators[0]), key=ast.dump)
            node = ast.Compare(first, node.ops, [second])
        return self.generic_visit(node)
