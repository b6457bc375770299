"""A module's own forward, with one of Liger's ops in place of its activation."""

import ast
from collections.abc import Mapping

from liger_perf_workflows.cases.model_parts import Replacement
from liger_perf_workflows.patching.copied_code import Copy
from liger_perf_workflows.patching.templates import Activation

_GUARDED = """def _{flag}(activation, {parameters}):
    # A config may name another activation.
    if type(activation) is not {kind}:
        return {plain}
    return {op}.apply({parameters})"""


def activation_class(key: str) -> tuple[str, str]:
    """A constant's name and definition. transformers renames these classes, and keeps its keys."""
    return (name := f"_{key.upper()}"), f'{name} = type(ACT2FN["{key}"])'


def with_activation(copy: Copy, name: str, op: Activation, activations: Mapping[str, str | None]) -> Replacement | None:
    """`activations` has each one's code, with its key in `ACT2FN` if a config chooses it. None if it calls none so."""
    function = copy.function(name)
    swapper = _Swapper(op, activations)
    function = swapper.visit(_inlined(function, activations))
    if not swapper.found:
        return None
    imports, helpers = [f"from liger_kernel.ops import {op.op}"], list[str]()
    if key := activations[swapper.found]:
        kind, constant = activation_class(key)
        parameters, plain = ("gate, up", "activation(gate) * up") if op.arguments == 2 else ("x", "activation(x)")
        helpers = [constant, _GUARDED.format(flag=op.flag, parameters=parameters, kind=kind, plain=plain, op=op.op)]
        imports.append("from transformers.activations import ACT2FN")
    return Replacement(
        flag=op.flag,
        label=op.label,
        name=name,
        source=ast.unparse(function),
        imports=[*imports, *copy.imports_for(function)],
        helpers=helpers,
        settings={"activation": key or swapper.found},
    )


class _Swapper(ast.NodeTransformer):
    def __init__(self, op: Activation, activations: Mapping[str, str | None]) -> None:
        self._op, self._activations = op, activations
        self.found = ""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if self._op.arguments == 2 and isinstance(node.op, ast.Mult):
            for gate, up in ((node.left, node.right), (node.right, node.left)):
                if isinstance(gate, ast.Call) and _is_an_activation(gate, self._activations):
                    return self._call(gate, up)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_it = self._op.arguments == 1 and _is_an_activation(node, self._activations)
        return self._call(node) if is_it else self.generic_visit(node)

    def _call(self, activation: ast.Call, *others: ast.expr) -> ast.expr:
        self.found = ast.unparse(activation.func)
        if self._activations[self.found]:
            return ast.Call(ast.Name(f"_{self._op.flag}"), [activation.func, *activation.args, *others], [])
        return ast.Call(ast.Name(f"{self._op.op}.apply"), [*activation.args, *others], [])


def _is_an_activation(call: ast.Call, activations: Mapping[str, str | None]) -> bool:
    return ast.unparse(call.func) in activations and len(call.args) == 1 and not call.keywords


def _inlined(function: ast.FunctionDef, activations: Mapping[str, str | None]) -> ast.FunctionDef:
    """An activation's result goes where it is multiplied, if that is in the next statement and its only use."""
    for first, second in zip(function.body[:], function.body[1:], strict=False):
        match first:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call) if _is_an_activation(
                call, activations
            ):
                uses = [each for each in ast.walk(function) if isinstance(each, ast.Name) and each.id == name]
                for product in (each for each in ast.walk(second) if isinstance(each, ast.BinOp)):
                    if len(uses) == 2 and (
                        side := next((s for s in ("left", "right") if getattr(product, s) in uses), "")
                    ):
                        setattr(product, side, call)
                        function.body.remove(first)
    return function
