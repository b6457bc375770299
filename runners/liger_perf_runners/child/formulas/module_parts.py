"""Cuts from an op's source what a test's reference and a Liger module need."""

import ast
import copy
import importlib.util
import inspect
import sys
import textwrap
from typing import Any

import torch

from liger_perf_workflows.cases.module_op import ModuleParts

# What Liger itself depends on. Any other import goes inside the method that needs it.
_AT_HAND = ("torch", "math", "typing", "functools", "numbers", "collections", "__future__")


def reference_of(source: str) -> str:
    return "\n\n".join(_text(source, each) for each in _needed(ast.parse(source), {"Model"}))


def parts_of(model: Any) -> ModuleParts:
    owner = next(each for each in model.__mro__ if "__init__" in vars(each))
    forward = _declaration_of(model.forward)
    for argument in ast.walk(forward.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    parameters = ast.unparse(forward.args)
    if owner.__module__.startswith("torch.nn."):
        return _on_pytorchs_own(next(each for each in model.__mro__ if each in vars(torch.nn).values()), parameters)
    module = sys.modules[owner.__module__]
    tree = ast.parse(source := inspect.getsource(module))
    declared = next(each for each in ast.walk(tree) if isinstance(each, ast.ClassDef) and each.name == owner.__name__)
    methods = {each.name: each for each in declared.body if isinstance(each, ast.FunctionDef)}
    called, waiting = {"forward"}, ["__init__"]
    while waiting:
        called.add(name := waiting.pop())
        read = {each.attr for each in ast.walk(methods[name]) if isinstance(each, ast.Attribute)}
        waiting += read & methods.keys() - called
    kept = [
        each
        for each in declared.body
        if isinstance(each, ast.Assign | ast.AnnAssign) or getattr(each, "name", None) in called - {"forward"}
    ]
    used = {name for each in (*kept, *declared.bases, forward.args) for name in _read(each)} - {owner.__name__}
    needed = [_absolute(each, module.__package__) for each in _needed(tree, used)]
    late: list[ast.stmt] = []
    for each in needed:
        follows_one = isinstance(each, ast.Assign) and any(_read(each) & _bound(its) for its in late)
        late += [each] * (follows_one or _is_a_foreign_import(each))
    for call in (each for each in ast.walk(declared) if isinstance(each, ast.Call)):
        call.args = [] if ast.unparse(call.func) == "super" else call.args
    for method in (each for each in kept if isinstance(each, ast.FunctionDef)):
        own = _needed(ast.Module(copy.deepcopy(late), []), _read(method))
        method.body = [*own, *method.body[bool(ast.get_docstring(method)) :]] or [ast.Pass()]
    return ModuleParts(
        prelude="\n\n".join(_text(source, each) for each in needed if each not in late),
        bases=", ".join(map(ast.unparse, declared.bases)),
        constructor="\n\n".join(map(ast.unparse, kept)),
        forward_parameters=parameters,
    )


def packed_arguments_read_by(forward: Any) -> dict[str, str]:
    """`*args` and `**kwargs`, each with the value that it was traced with."""
    declared = _declaration_of(forward)
    read = {name for each in declared.body for name in _read(each)}
    packed = ((declared.args.vararg, "()"), (declared.args.kwarg, "{}"))
    return {each.arg: empty for each, empty in packed if each and each.arg in read}


def _declaration_of(function: Any) -> ast.FunctionDef:
    declared = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(declared, ast.FunctionDef)
    return declared


def _on_pytorchs_own(owner: Any, forward_parameters: str) -> ModuleParts:
    every = inspect.signature(owner).parameters.values() if owner is not torch.nn.Module else ()
    declared = "".join(f", {each.name}{f'={each.default!r}' * (each.default is not each.empty)}" for each in every)
    passed = ", ".join(f"{each.name}={each.name}" for each in every)
    return ModuleParts(
        prelude="import torch.nn as nn",
        bases=f"nn.{owner.__name__}",
        constructor=f"def __init__(self{declared}):\n    super().__init__({passed})",
        forward_parameters=forward_parameters,
    )


def _needed(tree: ast.Module, names: set[str]) -> list[ast.stmt]:
    """The top-level statements that define these names, and what those read. An import keeps only such names."""
    names, found = set(names), list[ast.stmt]()
    while new := [each for each in tree.body if each not in found and _bound(each) & names]:
        found += new
        names.update(name for each in new for name in _read(each))
    for each in found:
        if isinstance(each, ast.Import | ast.ImportFrom):
            each.names = [alias for alias in each.names if _name_of(alias) in names]
    return [each for each in tree.body if each in found]


def _bound(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return set(map(_name_of, aliases))
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
            return {
                each.id
                for each in ast.walk(statement)
                if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
            }
    return set()


def _read(node: ast.AST) -> set[str]:
    """Less a function's own arguments."""
    own = (
        {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        if isinstance(node, ast.FunctionDef)
        else set()
    )
    inner = {name for each in ast.iter_child_nodes(node) for name in _read(each)}
    return {node.id} if isinstance(node, ast.Name) else inner - own


def _name_of(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _absolute(statement: ast.stmt, package: str | None) -> ast.stmt:
    if isinstance(statement, ast.ImportFrom) and statement.level:
        statement.module = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
        statement.level = 0
    return statement


def _is_a_foreign_import(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return False
    return (getattr(statement, "module", None) or statement.names[0].name).partition(".")[0] not in _AT_HAND


def _text(source: str, statement: ast.stmt) -> str:
    """With its comments, unless it was changed."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return ast.unparse(statement)
    first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
    return "\n".join(source.splitlines()[first - 1 : statement.end_lineno])
