"""The names that one file defines, each with what it means and what it refers to."""

import ast
import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

# Stands for the statements that bind no name, such as a call that is made on import.
EFFECTS = ""

_Scope = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Definition:
    # The same for code that differs only in comments, docstrings and layout.
    meaning: str = ""
    # The names that it reads, with their attributes: `utils.is_hip`.
    reads: frozenset[str] = frozenset()
    # By full name: what an import binds it to, and what it imports as it runs.
    stands_for: frozenset[str] = frozenset()
    imports: frozenset[str] = frozenset()
    # The ops that it asks Liger's dispatcher for, and those that it registers as Triton's.
    dispatches: frozenset[str] = frozenset()
    registers: frozenset[str] = frozenset()

    def __or__(self, other: "Definition") -> "Definition":
        sets = {name: value | getattr(other, name) for name, value in vars(self).items() if name != "meaning"}
        return Definition(_digest(self.meaning + other.meaning), **sets)


@functools.lru_cache(maxsize=2048)
def definitions_in(path: str, text: str) -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    try:
        for statement, guards in _top_statements(without_docstrings(ast.parse(text)).body, ()):
            for name, definition in _bound(path, statement, guards):
                found[name] = found.get(name, Definition()) | definition
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {EFFECTS: Definition(_digest(text))}
    return found


def without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, _Scope) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.copy_location(ast.Pass(), node.body[0])]
    return tree


def _top_statements(body: list[ast.stmt], guards: tuple[ast.AST, ...]) -> Iterator[tuple[ast.stmt, list[ast.AST]]]:
    """Each with what decides whether it runs."""
    for statement in body:
        if isinstance(statement, ast.If):
            yield from _top_statements(statement.body, (*guards, statement.test))
            yield from _top_statements(statement.orelse, (*guards, ast.UnaryOp(ast.Not(), statement.test)))
        elif isinstance(statement, ast.Try):
            yield from _top_statements([*statement.body, *statement.orelse, *statement.finalbody], (*guards, ast.Or()))
            for handler in statement.handlers:
                yield from _top_statements(handler.body, (*guards, handler.type or ast.And()))
        elif not isinstance(statement, ast.Pass):
            yield statement, list(guards)


def _bound(path: str, statement: ast.stmt, guards: list[ast.AST]) -> Iterator[tuple[str, Definition]]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        guarded = _described(path, guards)
        for name, meant, module in imported(path, statement):
            yield name, guarded | Definition(module, stands_for=frozenset([meant]), imports=frozenset([module]))
        return
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            names = [name]
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id="__all__")))):
            names = ["__all__"]
        case _:
            stored = [node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store)]
            names = [getattr(node, "id", EFFECTS) for node in stored if not isinstance(node, ast.Tuple | ast.List)]
    definition = _described(path, [*guards, statement])
    yield from ((name, definition) for name in dict.fromkeys(names or [EFFECTS]))


def imported(path: str, statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str, str]]:
    """The name that is bound, what it stands for, and what is imported."""
    for alias in statement.names:
        if isinstance(statement, ast.Import):
            first = alias.name.partition(".")[0]
            yield alias.asname or first, alias.name if alias.asname else first, alias.name
        else:
            above = PurePosixPath(path).parts[1 : -statement.level] if statement.level else ()
            full = ".".join([*above, *filter(None, [statement.module]), alias.name])
            yield EFFECTS if alias.name == "*" else alias.asname or alias.name, full, full


def _described(path: str, code: list[ast.AST]) -> Definition:
    nodes = [node for each in code for node in ast.walk(each)]
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    local_imports = (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
    calls = [(dotted(node.func), node) for node in nodes if isinstance(node, ast.Call) and node.args]
    named = [(called, call, call.args[0].value) for called, call in calls if isinstance(call.args[0], ast.Constant)]
    return Definition(
        meaning=_digest("".join(map(ast.dump, code))),
        reads=frozenset(filter(None, (dotted(node) for node in nodes if node not in inner))),
        imports=frozenset(module for each in local_imports for _, _, module in imported(path, each)),
        dispatches=frozenset(str(op) for called, _, op in named if called.endswith("dispatch")),
        registers=frozenset(
            str(op) for called, call, op in named if called == "register_op" and "nvidia-triton" in ast.unparse(call)
        ),
    )


def dotted(node: ast.AST) -> str:
    """Empty for all but a name and its attributes."""
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _digest(text: str) -> str:
    # A dump is several times the text's size, and the bot keeps its cache for good.
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
