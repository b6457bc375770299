"""What of a change to a model's forward has to be tried. It only reads the sources."""

import ast
from collections import Counter
from collections.abc import Iterator

from liger_perf_workflows.coverage.places import Place, conditions, span_of
from liger_perf_workflows.coverage.statements import meaning, statements_of
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.paths import MODEL_FORWARDS


def changed_names(before: str, after: str, function: str) -> list[str]:
    """The arguments and outputs that it treats another way. A statement that hands on `None` runs like any other."""
    old, new = (Counter(_uses(source, function)) for source in (before, after))
    return sorted({name for name, _ in (old - new) + (new - old)}) if old and new else []


def without_copied_ways(places: list[Place], base: Package, head: Package) -> list[Place]:
    """A new forward starts as a copy. Where a statement is another forward's, its conditions needn't go both ways."""
    new = {each.path for each in places if each.path.startswith(MODEL_FORWARDS) and each.path not in base.by_path}
    if not new:
        return places
    old = (text for path, text in base.by_path.items() if path.startswith(MODEL_FORWARDS))
    known = {meaning(statement.header) for text in old for statement in statements_of(text)}
    copied = {
        (path, span_of(condition))
        for path in new
        for statement in statements_of(head.by_path[path])
        if meaning(statement.header) in known
        for condition, _ in conditions(statement)
    }
    return [each for each in places if each.way is None or (each.path, each.span) not in copied]


def _uses(source: str, function: str) -> Iterator[tuple[str, str]]:
    """Each argument, with the keyword or else the statement that reads it, and each output with its value."""
    own = [each for each in statements_of(source) if each.scope[:1] == (function,)]
    signatures = (each.node.args for each in own if isinstance(each.node, ast.FunctionDef) and not each.scope[1:])
    arguments = {each.arg for its in signatures for each in (*its.args[1:], *its.kwonlyargs)}
    arguments -= {_filled_in(each.node) for each in own}
    for statement in own:
        keywords = [each for each in ast.walk(statement.header) if isinstance(each, ast.keyword)]
        if isinstance(statement.node, ast.Return):
            yield from ((each.arg, ast.dump(each)) for each in keywords if each.arg)
        for node in ast.walk(statement.header):
            if isinstance(node, ast.Name) and node.id in arguments:
                reader = next((each for each in reversed(keywords) if node in ast.walk(each)), statement.header)
                yield node.id, ast.dump(reader)


def _filled_in(statement: ast.stmt) -> str:
    """The name that gets a value here even if it had none."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            is_read = any(isinstance(each, ast.Name) and each.id == name for each in ast.walk(value))
            return name * (isinstance(value, ast.IfExp | ast.BoolOp) or not is_read)
    return ""
