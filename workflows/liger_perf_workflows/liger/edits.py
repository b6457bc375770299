"""Adds to a checkout's lists, each in the order and the style that it already has."""

import re
from collections.abc import Sequence
from typing import Any

import libcst as cst


def with_imports(source: str, statements: Sequence[str]) -> str:
    """Each goes among the imports from the same package, by the alphabet, unless it is there."""
    module = cst.parse_module(source)
    return module.with_changes(body=with_lines(module.body, statements)).code


def with_lines(body: Sequence[cst.BaseStatement], statements: Sequence[str]) -> list[cst.BaseStatement]:
    lines = list(body)
    for new in map(cst.parse_statement, statements):
        imports = {
            place: _code(each) for place, each in enumerate(lines) if _code(each).startswith(("from ", "import "))
        }
        package = re.split(r"[. ]", _code(new))[1]
        alike = {place: its for place, its in imports.items() if its.startswith(f"from {package}")}
        before = [place for place, its in alike.items() if _order(its) <= _order(_code(new))]
        if _code(new) in imports.values():
            continue
        if alike and not before:
            # The comment above a group stays above it.
            first = lines[place := min(alike)]
            lines[place : place + 1] = [_with_leading(new, first), _with_leading(first, new)]
        else:
            lines.insert(max(before or imports, default=-1) + 1, new)
    return lines


def with_import_beside(source: str, beside: str, statement: str) -> str:
    """In each indented block that has several imports matching `beside`."""
    return cst.parse_module(source).visit(_Blocks(re.compile(beside), statement)).code


def with_definitions(source: str, before: str, definitions: str) -> str:
    """Above the first top-level statement that matches `before`, and its comments. Without one, at the end."""
    module = cst.parse_module(source)
    body = list(module.body)
    place = next((at for at, each in enumerate(body) if re.match(before, _code(each))), len(body))
    new = cst.parse_module(f"pass\n\n\n{definitions}\n").body[1:]
    return module.with_changes(body=[*body[:place], *new, *body[place:]]).code


def with_entries(source: str, beside: str, entries: Sequence[str], at_the_end: bool = False) -> str:
    """In each list, set or dict that has an entry matching `beside`: after the last such that sorts before it."""
    return cst.parse_module(source).visit(_Entries(re.compile(beside), entries, at_the_end)).code


def with_table_row(markdown: str, heading: str, cells: Sequence[str]) -> str:
    """At the end of the first table under that heading, if there is one."""
    if not (table := re.search(rf"(?ms)^#+ {re.escape(heading)}\s*$.*?((?:^\|[^\n]*\n)+)", markdown)):
        return markdown
    widths = [len(each) - 2 for each in table[1].partition("\n")[0].strip().strip("|").split("|")]
    row = " | ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=False))
    return f"{markdown[: table.end()]}| {row} |\n{markdown[table.end() :]}"


class _Blocks(cst.CSTTransformer):
    def __init__(self, beside: re.Pattern[str], statement: str) -> None:
        self._beside, self._statement = beside, statement

    def leave_IndentedBlock(self, original_node: cst.IndentedBlock, updated_node: cst.IndentedBlock) -> cst.BaseSuite:
        lines = (each for each in updated_node.body if isinstance(each, cst.SimpleStatementLine))
        if sum(bool(self._beside.match(_code(each))) for each in lines) < 2:
            return updated_node
        return updated_node.with_changes(body=with_lines(updated_node.body, [self._statement]))


class _Entries(cst.CSTTransformer):
    def __init__(self, beside: re.Pattern[str], entries: Sequence[str], at_the_end: bool) -> None:
        self._beside, self._entries, self._at_the_end = beside, entries, at_the_end

    def leave_List(self, original_node: cst.List, updated_node: cst.List) -> cst.List:
        return updated_node.with_changes(elements=self._extended(updated_node.elements, are_pairs=False))

    def leave_Set(self, original_node: cst.Set, updated_node: cst.Set) -> cst.Set:
        return updated_node.with_changes(elements=self._extended(updated_node.elements, are_pairs=False))

    def leave_Dict(self, original_node: cst.Dict, updated_node: cst.Dict) -> cst.Dict:
        return updated_node.with_changes(elements=self._extended(updated_node.elements, are_pairs=True))

    def _extended(self, old: Sequence[Any], are_pairs: bool) -> list[Any]:
        elements = list(old)
        for entry in (each for each in self._entries if bool(re.match(r'"[^"]*":', each)) == are_pairs):
            if not (alike := [place for place, each in enumerate(elements) if self._beside.match(_code(each))]):
                continue
            place = max((each for each in alike if self._at_the_end or _code(elements[each]) < entry), default=alike[0])
            holder: Any = cst.parse_expression(f"{{{entry},}}")
            # A comma holds the line break after it, and the last one's differs.
            elements[place : place + 1] = [
                elements[place].with_changes(comma=elements[0].comma),
                holder.elements[0].with_changes(comma=elements[place].comma),
            ]
        return elements


def _code(node: cst.CSTNode) -> str:
    bare = node.with_changes(leading_lines=()) if isinstance(node, cst.SimpleStatementLine) else node
    return cst.Module([]).code_for_node(bare).strip()


def _order(statement: str) -> list[str]:
    return statement.lower().split()[1:4]


def _with_leading(statement: cst.BaseStatement, of: cst.BaseStatement) -> cst.BaseStatement:
    return statement.with_changes(leading_lines=getattr(of, "leading_lines", ()))
