"""A function of the installed transformers, to be changed and put into another file."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass

# They only write documentation, or offer another library's kernel.
_NEEDLESS_DECORATORS = ("auto_docstring", "use_kernel")


class Unfit(Exception):
    """Says why a part can't be patched, as a sentence."""


@dataclass(frozen=True)
class Copy:
    source: str
    # By global name of its module, the statement that imports it.
    imports: Mapping[str, str]

    def function(self, name: str) -> ast.FunctionDef:
        """Without its annotations and docstring."""
        function = ast.parse(self.source).body[0]
        if not isinstance(function, ast.FunctionDef) or "super" in names_in(function):
            raise Unfit("Its forward calls its base class, so it can't be copied.")
        function.name, function.returns = name, None
        kept = (each for each in function.decorator_list if not ast.unparse(each).startswith(_NEEDLESS_DECORATORS))
        function.decorator_list = list(kept)
        function.body = function.body[ast.get_docstring(function) is not None :]
        for each in ast.walk(function.args):
            if isinstance(each, ast.arg):
                each.annotation = None
        _WithoutAnnotations().visit(function)
        return ast.fix_missing_locations(function)

    def imports_for(self, function: ast.AST) -> list[str]:
        nodes = list(ast.walk(function))
        own = {each.arg for each in nodes if isinstance(each, ast.arg)}
        own |= {
            each.id
            for each in nodes
            if isinstance(each, ast.Name) and isinstance(getattr(each, "ctx", None), ast.Store)
        }
        return [self.imports[name] for name in sorted(names_in(function) - own) if name in self.imports]


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


class _WithoutAnnotations(ast.NodeTransformer):
    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and ast.Assign([node.target], node.value)
