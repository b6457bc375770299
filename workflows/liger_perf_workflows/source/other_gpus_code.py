"""Whether a patch leaves other GPUs their code: with each check for the measured GPU failing, is it the original?"""

import ast
import re

from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.source.gating import FLAG
from liger_perf_workflows.source.gpu_checks import gpu_condition


def is_wholly_gated(patch: Patch, machine: Machine) -> bool:
    """False too where its check isn't the usual one."""
    for change in patch.files.values():
        old, new = (_Elsewhere(machine).visit(ast.parse(each)).body for each in (change.old_text, change.new_text))
        known = set(re.findall(r"\w+", change.old_text))
        if _code(old, known) != _code(new, known):
            return False
    return True


def _code(module: list[ast.stmt], known: set[str]) -> list[str]:
    """Less the imports and new functions that a gate brings. Only a changed statement could use them."""
    statements = (each for each in module if not isinstance(each, ast.FunctionDef) or each.name in known)
    imports = {"liger_kernel.utils", "functools"}
    return [ast.dump(e) for e in statements if not (isinstance(e, ast.ImportFrom) and e.module in imports)]


class _Elsewhere(ast.NodeTransformer):
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        holds = self._holds(node.test)
        return node if holds is None else node.body if holds else node.orelse

    def visit_Call(self, node: ast.Call) -> ast.AST:
        node.keywords = [each for each in node.keywords if each.arg != FLAG or self._holds(each.value) is not False]
        return self.generic_visit(node)

    def visit_arguments(self, node: ast.arguments) -> ast.AST:
        if node.defaults and node.args and node.args[-1].arg == FLAG and ast.unparse(node.defaults[-1]) == "False":
            del node.args[-1], node.defaults[-1]
        return node

    def _holds(self, test: ast.expr) -> bool | None:
        """None where it depends on more than the GPU."""
        match test:
            case ast.Name(id=name) if name == FLAG:
                return False
            case ast.UnaryOp(op=ast.Not(), operand=inner) if (holds := self._holds(inner)) is not None:
                return not holds
            case ast.BoolOp(op=ast.And(), values=parts) if False in map(self._holds, parts):
                return False
            case ast.Compare(left=ast.Call(args=args) as asked, ops=[ast.Eq() | ast.NotEq() as op], comparators=[name]):
                tensor = ast.unparse(args[0]).removesuffix(".device") if args else None
                check = gpu_condition(self._machine, tensor)
                if check and check.replace('"', "'") == f"{ast.unparse(asked)} == {ast.unparse(name)}":
                    return isinstance(op, ast.NotEq)
        return None
