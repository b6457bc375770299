"""Changes to syntax trees, collected by node and then made in one go. Comments stay with their code."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst
from libcst import matchers

from liger_perf_workflows.source.insertions import passing, taking
from liger_perf_workflows.source.syntax import Node, walk

Code = str | Sequence[cst.BaseStatement]


class Edits:
    def __init__(self) -> None:
        self._changes: dict[cst.CSTNode, list[Callable[[Any], cst.CSTNode]]] = defaultdict(list)
        self._before: dict[cst.CSTNode, list[cst.BaseStatement]] = defaultdict(list)
        self._after: dict[cst.CSTNode, list[cst.BaseStatement]] = defaultdict(list)
        self._suggested: set[cst.BaseStatement] = set()
        self._suggested_arguments: dict[cst.CSTNode, str] = {}
        self._removed: set[cst.CSTNode] = set()
        # Comments from inside changed expressions, on their way to the next statement.
        self._homeless: list[str] = []

    def change(self, node: Node, change: Callable[[Node], cst.CSTNode]) -> None:
        """`change` gets the node with the edits inside it already made."""
        self._changes[node].append(change)

    def replace(self, expression: cst.BaseExpression, code: str) -> None:
        self.change(expression, lambda _: cst.parse_expression(code))

    def before(self, statement: cst.BaseStatement, code: Code) -> None:
        self._before[statement] += parse(code)

    def open(self, loop: cst.For, code: str) -> None:
        """Puts what a loop builds on in front of it, behind the loop's own comments."""
        first, *others = parse(code)
        self.before(loop, [first.with_changes(leading_lines=loop.leading_lines), *others])
        self.change(loop, lambda old: old.with_changes(leading_lines=()))

    def after(self, statement: cst.BaseStatement, code: Code) -> None:
        self._after[statement] += parse(code)

    def suggest(self, statement: cst.BaseStatement, code: str) -> None:
        """Launch settings to put before the statement where no sweep will choose them."""
        self._suggested.update(suggested := parse(code))
        self.before(statement, suggested)

    def suggest_argument(self, call: cst.Call, argument: str) -> None:
        self._suggested_arguments[call] = argument

    def drop(self, owner: cst.Call | cst.Parameters, item: cst.Arg | cst.Param) -> None:
        """Takes out an argument or a parameter. The last one hands its ending to the one before."""
        field = "args" if isinstance(owner, cst.Call) else "params"
        place = list(getattr(owner, field)).index(item)

        def without(owner_now: cst.CSTNode) -> cst.CSTNode:
            items = list(getattr(owner_now, field))
            gone = items.pop(place)
            if place == len(items) and items:
                items[-1] = items[-1].with_changes(comma=gone.comma)
            return owner_now.with_changes(**{field: items})

        self._changes[owner].append(without)

    def remove(self, node: cst.CSTNode) -> None:
        self._removed.add(node)

    def nest(self, statement: cst.BaseStatement, header: str) -> None:
        """Puts the statement under an `if` or a `for`."""

        def nested(inner: Any) -> cst.CSTNode:
            body = cst.IndentedBlock([inner.with_changes(leading_lines=())])
            return parse(f"{header}\n    pass")[0].with_changes(body=body, leading_lines=inner.leading_lines)

        self.change(statement, nested)

    def add_argument(self, call: cst.Call, argument: str) -> None:
        self.change(call, lambda node: passing(node, argument))

    def add_parameter(self, function: cst.FunctionDef, parameter: str) -> None:
        self.change(function, lambda node: taking(node, parameter))

    def made_in(self, tree: Node, suggestions: bool = False) -> Node:
        edits = self

        class Maker(cst.CSTTransformer):
            def on_leave(self, original_node: Any, updated_node: Any) -> Any:
                return edits._made(original_node, updated_node, suggestions)

        return cst.ensure_type(tree.visit(Maker()), type(tree))

    def _made(self, original: cst.CSTNode, node: cst.CSTNode, suggestions: bool) -> Any:
        for change in self._changes.get(original, ()):
            old, node = node, change(node)
            if isinstance(old, cst.BaseExpression):
                self._homeless += [each for each in comments(old) if each not in comments(node)]
        if self._homeless and isinstance(node, cst.SimpleStatementLine):
            node, self._homeless = commented(node, self._homeless), []
        if suggestions and isinstance(node, cst.Call) and original in self._suggested_arguments:
            node = passing(node, self._suggested_arguments[original])
        before = [each for each in self._before.get(original, ()) if suggestions or each not in self._suggested]
        nodes = [*before, *([] if original in self._removed else [node]), *self._after.get(original, ())]
        return nodes[0] if len(nodes) == 1 else cst.FlattenSentinel(nodes)


def comments(node: cst.CSTNode) -> list[str]:
    return [cst.ensure_type(each, cst.Comment).value for each in matchers.findall(node, matchers.Comment())]


def commented(statement: cst.BaseStatement, notes: Sequence[str]) -> cst.BaseStatement:
    """With these comments below its own."""
    added = [cst.EmptyLine(comment=cst.Comment(each)) for each in notes]
    return statement.with_changes(leading_lines=[*leading_lines(statement), *added])


def parse(code: Code) -> list[cst.BaseStatement]:
    if not isinstance(code, str):
        return list(code)
    # Behind a first statement, so that opening comments belong to the code and not to the module.
    module = cst.parse_module(f"pass\n{code}\n")
    blank = Edits()
    for line in [each for top in module.body for node in walk(top) for each in leading_lines(node)]:
        blank.change(line, lambda each: each.with_changes(indent=each.comment is not None))
    return list(blank.made_in(module).body[1:])


def leading_lines(node: cst.CSTNode) -> Sequence[cst.EmptyLine]:
    return getattr(node, "leading_lines", ())
