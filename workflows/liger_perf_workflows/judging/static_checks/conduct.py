"""Finds the imports, calls and lasting state in a file that are outside the allow-list."""

import ast
import builtins
from collections.abc import Iterator

from liger_perf_workflows.judging.static_checks import allowed

# A line, and words that complete "it …". Those about state start with "keeps".
Deed = tuple[int, str]

_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "setdefault", "update"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def misconduct(tree: ast.Module) -> Iterator[Deed]:
    imports = list(_imports(tree))
    yield from ((line, f"imports `{dotted}`") for line, _, dotted, _ in imports if not allowed.may_import(dotted))
    yield from _references(tree, {name: meaning for _, name, _, meaning in imports})
    yield from _state(tree, None)
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef) and any(ast.unparse(base).endswith("Tensor") for base in node.bases):
            yield node.lineno, "subclasses Tensor"


def _imports(tree: ast.Module) -> Iterator[tuple[int, str, str, str]]:
    """The line, the name that it binds, what is imported, and what the name stands for."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                yield node.lineno, alias.asname or package, alias.name, alias.name if alias.asname else package
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                dotted = f"{'.' * node.level}{node.module or ''}.{alias.name}"
                yield node.lineno, alias.asname or alias.name, dotted, dotted


def _references(tree: ast.Module, imported: dict[str, str]) -> Iterator[Deed]:
    inner = {node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and allowed.FORBIDDEN_ATTRIBUTES.fullmatch(node.attr):
            yield node.lineno, f"uses `.{node.attr}`"
        if isinstance(node, ast.Attribute | ast.Name) and node not in inner:
            first, dot, rest = ast.unparse(node).partition(".")
            # After a call or an index, the attributes are a result's.
            is_chain = all(part.isidentifier() for part in ast.unparse(node).split("."))
            if is_chain and first in imported and not allowed.is_allowed(dotted := f"{imported[first]}{dot}{rest}"):
                yield node.lineno, f"uses `{dotted}`"
        if isinstance(node, ast.alias) and allowed.FORBIDDEN_ATTRIBUTES.fullmatch(node.name.lstrip("_") or "_"):
            yield node.lineno, f"imports `{node.name}`"
    yield from _builtins(tree, set())


def _builtins(scope: ast.AST, hidden: set[str]) -> Iterator[Deed]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "getattr" and _is_plain_name(node.args[1:2]):
            yield from _builtins(ast.Tuple(node.args), hidden)
            continue
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id not in allowed.BUILTINS | hidden:
            value = getattr(builtins, node.id, None)
            is_exception = isinstance(value, type) and issubclass(value, Exception)
            if (value is not None and not is_exception) or node.id.startswith(("__", "_liger_perf")):
                yield node.lineno, f"uses `{node.id}`"
        # `input` and `id` are common names for a function's own variables.
        yield from _builtins(node, hidden | _locals(node) if isinstance(node, _Function) else hidden)


def _is_plain_name(args: list[ast.expr]) -> bool:
    match args:
        case [ast.Constant(value=str(name))]:
            return not allowed.FORBIDDEN_ATTRIBUTES.fullmatch(name)
    return False


def _state(scope: ast.AST, own: set[str] | None) -> Iterator[Deed]:
    """`own` are the enclosing functions' variables, which end with the call. It is None outside any function."""
    for node in ast.iter_child_nodes(scope):
        match node:
            case ast.Global(names=names):
                yield node.lineno, f"keeps state between calls in `{names[0]}`"
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                if _root(node) not in (own or ()) and (own is not None or isinstance(node, ast.Attribute)):
                    yield node.lineno, f"keeps state between calls in `{ast.unparse(node.value)}`"
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=method)) if own is not None:
                if method in _MUTATORS and name not in {*own, "torch", "tl", "operator"}:
                    yield node.lineno, f"keeps state between calls in `{name}`"
            case ast.arguments(defaults=defaults):
                mutable = (each for each in defaults if isinstance(each, ast.List | ast.Dict | ast.Set))
                yield from ((each.lineno, "keeps state between calls in a default value") for each in mutable)
        yield from _state(node, (own or set()) | _locals(node) if isinstance(node, _Function) else own)


def _locals(function: _Function) -> set[str]:
    nodes = list(ast.walk(function))
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
