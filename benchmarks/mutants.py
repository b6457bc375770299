"""Small edits to a kernel's source: mutants, which are meant to break it, and harmless ones."""

import ast
import copy
import hashlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest

from liger_perf_workflows.coverage.statements import Statement, statements_of

_OTHER_OPERATOR = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
    ast.Mod: ast.FloorDiv,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
}
_OTHER_FUNCTION = {"maximum": "minimum", "max": "min", "min": "max", "sum": "max", "exp": "exp2", "log": "log2"}
_OTHER_COMPARISONS = {
    ast.Lt: (ast.LtE, ast.Gt),
    ast.LtE: (ast.Lt, ast.Gt),
    ast.Gt: (ast.GtE, ast.Lt),
    ast.GtE: (ast.Gt, ast.Lt),
    ast.Eq: (ast.NotEq, ast.GtE),
    ast.NotEq: (ast.Eq,),
    ast.Is: (ast.IsNot,),
    ast.IsNot: (ast.Is,),
}
_MIRRORED = {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE, ast.Eq: ast.Eq, ast.NotEq: ast.NotEq}
_NARROWER = {"float32": "float16", "int64": "int32"}

# A node, and the code that takes its place.
Change = tuple[ast.AST, str]
Kind = Callable[[Statement, list[Statement]], Iterator[Change]]


@dataclass(frozen=True)
class Edit:
    path: str
    line: int
    kind: str
    old: str
    new: str
    source: str

    @property
    def key(self) -> str:
        return f"{self.line}-{hashlib.sha256((self.path + self.source).encode()).hexdigest()[:6]}"


def drawn(kinds: dict[str, Kind], sources: dict[str, str], lines: set[str], count: int, seed: str) -> list[Edit]:
    """From each kind in turn, in the statements at those `path:line`s. A larger count only adds to the list."""
    by_kind = [[edit for path in sources for edit in _edits(kind, kinds, path, sources[path], lines)] for kind in kinds]
    for number, edits in enumerate(by_kind):
        random.Random(f"{seed} {number}").shuffle(edits)
    in_turn = (edit for edits in zip_longest(*by_kind) for edit in edits if edit)
    return list({edit.key: edit for edit in in_turn}.values())[:count]


def _edits(kind: str, kinds: dict[str, Kind], path: str, source: str, lines: set[str]) -> Iterator[Edit]:
    every = statements_of(source)
    for statement in (each for each in every if f"{path}:{each.node.lineno}" in lines):
        # A check of the arguments does nothing on a valid call.
        is_a_check = isinstance(getattr(statement.node, "body", [statement.node])[-1], ast.Raise | ast.Assert)
        if is_a_check or isinstance(statement.node, ast.FunctionDef):
            continue
        for node, new in kinds[kind](statement, [each for each in every if each.scope == statement.scope]):
            if (old := ast.unparse(node)) != new:
                yield Edit(path, node.lineno, kind, old[:160], new[:160], _replaced(source, node, new))


def _replaced(source: str, node: ast.AST, new: str) -> str:
    lines = source.encode().split(b"\n")
    new = f"({new})" if isinstance(node, ast.expr) else new.replace("\n", "\n" + " " * node.col_offset)
    start, end = lines[node.lineno - 1][: node.col_offset], lines[node.end_lineno - 1][node.end_col_offset :]
    return b"\n".join([*lines[: node.lineno - 1], start + new.encode() + end, *lines[node.end_lineno :]]).decode()


def _with(node: ast.AST, **fields: object) -> Change:
    vars(changed := copy.copy(node)).update(fields)
    return node, ast.unparse(changed)


def _nodes(statement: Statement) -> Iterator[ast.AST]:
    return (statement.node if node is statement.header else node for node in ast.walk(statement.header))


def _operators(statement, _):
    for node in _nodes(statement):
        if isinstance(node, ast.BinOp | ast.AugAssign) and type(node.op) in _OTHER_OPERATOR:
            yield _with(node, op=_OTHER_OPERATOR[type(node.op)]())
        if isinstance(node, ast.AugAssign):
            yield node, f"{ast.unparse(node.target)} = {ast.unparse(node.value)}"
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            yield node, ast.unparse(node.operand)
        elif isinstance(node, ast.Attribute) and node.attr in _OTHER_FUNCTION:
            yield _with(node, attr=_OTHER_FUNCTION[node.attr])


def _constants(statement, _):
    for node in (each for each in _nodes(statement) if isinstance(each, ast.Constant)):
        if type(node.value) is int:
            yield from ((node, str(node.value + step)) for step in (1, -1))
        elif type(node.value) is float:
            yield node, repr(round(node.value * 1.01, 12) or 1.0)
        elif node.value in ("-inf", "inf"):
            yield node, "'0'"


def _masks(statement, _):
    for call in (node for node in _nodes(statement) if isinstance(node, ast.Call)):
        if ast.unparse(call.func) == "tl.where" and call.args[2:]:
            yield from ((call, ast.unparse(arm)) for arm in call.args[1:])
        if any(each.arg == "mask" for each in call.keywords):
            yield _with(call, keywords=[each for each in call.keywords if each.arg not in ("mask", "other")])
        yield from ((each.value, "1.0") for each in call.keywords if each.arg == "other")


def _strides(statement, around):
    names = {node.id for each in around for node in _nodes(each) if isinstance(node, ast.Name)}
    others = sorted(name for name in names if "stride" in name or name == "n_cols")
    for node in _nodes(statement):
        if isinstance(node, ast.Name) and "stride" in node.id and isinstance(node.ctx, ast.Load):
            yield from ((node, other) for other in others)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if node.func.attr == "stride" and node.args:
                yield node, f"{ast.unparse(node.func.value)}.stride(-1)"
            elif node.func.attr == "contiguous":
                yield node, ast.unparse(node.func.value)


def _casts(statement, _):
    for node in _nodes(statement):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if node.func.attr in ("to", "cast", "float") and ast.unparse(node.func.value) != "tl":
                yield node, ast.unparse(node.func.value)
        elif isinstance(node, ast.Attribute) and node.attr in _NARROWER:
            yield _with(node, attr=_NARROWER[node.attr])


def _conditions(statement, _):
    for node in _nodes(statement):
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            yield from (_with(node, ops=[other()]) for other in _OTHER_COMPARISONS.get(type(node.ops[0]), ()))
        elif isinstance(node, ast.BoolOp):
            yield _with(node, op=ast.Or() if isinstance(node.op, ast.And) else ast.And())
            yield from ((node, ast.unparse(each)) for each in node.values)


def _flags(statement, _):
    for node in _nodes(statement):
        if isinstance(node, ast.If | ast.IfExp):
            yield from ((node.test, each) for each in ("True", "False", f"not ({ast.unparse(node.test)})"))
        elif isinstance(node, ast.Constant) and isinstance(node.value, bool):
            yield node, str(not node.value)


def _dropped(statement, around):
    """Not a name's only definition, whose loss any linter shows."""
    node = statement.node
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
        earlier = (name for each in around if each.node.lineno < node.lineno for name in _nodes(each))
        if target.id not in {getattr(name, "id", getattr(name, "arg", "")) for name in earlier}:
            return
    is_unpacking = isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple)
    if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr) and not is_unpacking:
        yield node, "pass"


def _swapped(statement, _):
    for node in _nodes(statement) if statement.in_kernel else ():
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            yield _with(node, left=node.right, right=node.left)


def _mirrored(statement, _):
    for node in _nodes(statement):
        if isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in _MIRRORED:
            yield _with(node, left=node.comparators[0], ops=[_MIRRORED[type(node.ops[0])]()], comparators=[node.left])


def _named(statement, _):
    node = statement.node
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.BinOp | ast.Call) and len(node.targets) == 1:
        name = f"value_{node.lineno}"
        yield node, f"{name} = {ast.unparse(node.value)}\n{ast.unparse(node.targets[0])} = {name}"


MUTATIONS: dict[str, Kind] = {
    "operator": _operators,
    "constant": _constants,
    "mask": _masks,
    "stride": _strides,
    "cast": _casts,
    "condition": _conditions,
    "flag": _flags,
    "dropped": _dropped,
}
HARMLESS: dict[str, Kind] = {"swapped factors": _swapped, "mirrored comparison": _mirrored, "named value": _named}
