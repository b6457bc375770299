"""Adds an argument, a parameter, an import or a function, and leaves the layout and comments as they were."""

import re
import sys
from collections.abc import Sequence
from typing import Any

import libcst as cst


def passing(call: cst.Call, argument: str) -> cst.Call:
    """A keyword that the call already has gets the new value."""
    (new,) = cst.ensure_type(cst.parse_expression(f"_({argument})"), cst.Call).args
    args = list(call.args)
    for index, old in enumerate(args):
        if new.keyword and old.keyword and old.keyword.value == new.keyword.value:
            args[index] = old.with_changes(value=new.value)
            return call.with_changes(args=args)
    place = next((index for index, old in enumerate(args) if old.star == "**"), len(args))
    return call.with_changes(args=_inserted(args, place, new))


def taking(function: cst.FunctionDef, parameter: str) -> cst.FunctionDef:
    (new,) = cst.ensure_type(cst.parse_statement(f"def _({parameter}): ..."), cst.FunctionDef).params.params
    old = function.params.params
    return function.with_changes(params=function.params.with_changes(params=_inserted(old, len(old), new)))


def importing(module: cst.Module, source: str, name: str) -> cst.Module:
    simple = [(place, each) for place, each in enumerate(module.body) if isinstance(each, cst.SimpleStatementLine)]
    imports = {place: each.body[0] for place, each in simple if isinstance(each.body[0], cst.Import | cst.ImportFrom)}
    code = {place: module.code_for_node(each) for place, each in imports.items()}
    if any(re.search(rf"\b{name}\b", each) for each in code.values()):
        return module
    line = f"from {source} import {name}"
    ligers = [place for place, each in code.items() if each.startswith("from liger_kernel")]
    place = max([each for each in ligers if code[each] < line] or ligers or code) + 1
    if source in sys.stdlib_module_names:
        place = min(each for each in code if "__future__" not in code[each])
    return module.with_changes(body=[*module.body[:place], cst.parse_statement(line), *module.body[place:]])


def defining(module: cst.Module, source: str) -> cst.Module:
    """In front of the module's first function or class, unless it has one of that name."""
    new = cst.ensure_type(cst.parse_statement(source), cst.FunctionDef).with_changes(
        leading_lines=[cst.EmptyLine()] * 2
    )
    own = {place: each for place, each in enumerate(module.body) if isinstance(each, cst.FunctionDef | cst.ClassDef)}
    if any(each.name.value == new.name.value for each in own.values()):
        return module
    return module.with_changes(body=[*module.body[: min(own)], new, *module.body[min(own) :]])


def _inserted(items: Sequence[cst.Arg | cst.Param], place: int, new: cst.Arg | cst.Param) -> list[Any]:
    separator = _without_comment(items[0].comma) if len(items) > 1 else cst.MaybeSentinel.DEFAULT
    if place < len(items) or not items:
        return [*items[:place], new.with_changes(comma=separator), *items[place:]]
    # The last item hands its ending to the new one, but keeps its comment.
    last = items[-1]
    new = new.with_changes(comma=_without_comment(last.comma))
    if (ending := _line_break(last.comma)) and (between := _line_break(separator)):
        separator = cst.Comma(whitespace_after=between.with_changes(first_line=ending.first_line))
    elif ending:
        separator = last.comma
    return [*items[:-1], last.with_changes(comma=separator), new]


def _line_break(comma: cst.Comma | cst.MaybeSentinel) -> cst.ParenthesizedWhitespace | None:
    after = getattr(comma, "whitespace_after", None)
    return after if isinstance(after, cst.ParenthesizedWhitespace) else None


def _without_comment(comma: cst.Comma | cst.MaybeSentinel) -> cst.Comma | cst.MaybeSentinel:
    if (after := _line_break(comma)) is None:
        return comma
    return cst.Comma(whitespace_after=after.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=()))
