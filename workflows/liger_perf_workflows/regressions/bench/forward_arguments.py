"""The arguments of a model's forward that a change treats another way. It only reads the sources."""

import ast
from collections import Counter
from collections.abc import Iterator

from liger_perf_workflows.coverage.statements import statements_of


def changed_arguments(before: str, after: str, function: str) -> list[str]:
    """A statement that passes on `None` runs like any other, so that it ran shows nothing of these."""
    old, new = (Counter(_uses(source, function)) for source in (before, after))
    return sorted({name for name, _ in (old - new) + (new - old)}) if old and new else []


def _uses(source: str, function: str) -> Iterator[tuple[str, str]]:
    """Each argument, with the keyword or else the statement that reads it."""
    own = [each for each in statements_of(source) if each.scope[:1] == (function,)]
    signatures = (each.node.args for each in own if isinstance(each.node, ast.FunctionDef) and not each.scope[1:])
    names = {each.arg for its in signatures for each in (*its.args[1:], *its.kwonlyargs)}
    # A helper's arguments come from the forward, and not from its caller.
    for statement in own if "labels" in names else ():
        keywords = [each for each in ast.walk(statement.header) if isinstance(each, ast.keyword)]
        for node in ast.walk(statement.header):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in names:
                reader = next((each for each in reversed(keywords) if node in ast.walk(each)), statement.header)
                yield node.id, ast.dump(reader)
