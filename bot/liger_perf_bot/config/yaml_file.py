"""Reads a small YAML file as text values, and finds each one's line."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import yaml

from liger_perf_workflows.options.values import quoted

Place = tuple[str | int, ...]

_MOST_VALUES = 2000
_DEEPEST = 8
_NOTHING = ("", "~", "null")


class Mistake(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class Document:
    # Every scalar is a string, so that `no` and `1.10` stay as they were typed. Keys with no value are left out.
    value: object = None
    _root: yaml.Node | None = None

    def has(self, place: Place) -> bool:
        return len(self._lines_to(place)) == len(place)

    def line(self, place: Place) -> int:
        return [1, *self._lines_to(place)][-1]

    def _lines_to(self, place: Place) -> list[int]:
        node, lines = self._root, []
        for step in place:
            if node is None or step not in (entries := _entries(node)):
                break
            key, node = entries[step]
            lines.append(key.start_mark.line + 1)
        return lines


def _entries(node: yaml.Node) -> dict[str | int, tuple[yaml.Node, yaml.Node]]:
    """By name or index: the node that starts the entry, and its value."""
    if not isinstance(node, yaml.MappingNode):
        return dict(enumerate((item, item) for item in node.value)) if isinstance(node, yaml.SequenceNode) else {}
    entries: dict[str | int, tuple[yaml.Node, yaml.Node]] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise Mistake(key.start_mark.line + 1, "A key must be a word.")
        if (name := key.value.strip().lower().replace("-", "_")) in entries:
            first = entries[name][0].start_mark.line + 1
            raise Mistake(key.start_mark.line + 1, f"{quoted(name)} is given twice; the first is on line {first}.")
        entries[name] = key, value
    return entries


def _plain(node: yaml.Node, depth: int, counter: Iterator[int]) -> object:
    # An alias can repeat a value, or hold itself.
    if next(counter) > _MOST_VALUES or depth > _DEEPEST:
        raise Mistake(node.start_mark.line + 1, "The file is nested too deeply or holds too many values.")
    if isinstance(node, yaml.ScalarNode):
        return None if node.style is None and node.value in _NOTHING else node.value.strip()
    values = {name: _plain(value, depth + 1, counter) for name, (_, value) in _entries(node).items()}
    is_a_list = isinstance(node, yaml.SequenceNode)
    return list(values.values()) if is_a_list else {name: each for name, each in values.items() if each is not None}


def read(content: bytes) -> Document:
    # A byte of another code page is harmless in a comment. Pasted from a page, indentation is often no-break spaces.
    text = content.decode(json.detect_encoding(content), errors="replace").replace("\u00a0", " ")
    try:
        nodes = [node for node in yaml.compose_all(text, yaml.BaseLoader) if node.value != ""]
    except yaml.MarkedYAMLError as error:
        raise _syntax_mistake(error) from None
    except yaml.reader.ReaderError as error:
        raise Mistake(text.count("\n", 0, error.position) + 1, "There is a control character.") from None
    except RecursionError:
        raise Mistake(1, "The file is nested too deeply.") from None
    if len(nodes) > 1:
        raise Mistake(nodes[1].start_mark.line + 1, "A second document starts here. Remove the `---` above it.")
    return Document(_plain(nodes[0], 0, count(1)), nodes[0]) if nodes else Document()


def _syntax_mistake(error: yaml.MarkedYAMLError) -> Mistake:
    # For what was opened and never closed, the place to look is where it began.
    unclosed = any(word in (error.context or "") for word in ("flow", "quoted", "simple key"))
    mark = (error.context_mark if unclosed else None) or error.problem_mark
    line = mark.line + 1 if mark else 1
    if "'\\t'" in (error.problem or ""):
        return Mistake(line, "There is a tab. YAML takes only spaces.")
    if "'`'" in (error.problem or ""):
        return Mistake(line, "There is a backtick. Leave out Markdown's fences and code marks.")
    if "'@'" in (error.problem or ""):
        return Mistake(line, "A value can't start with `@`. Write a login without it, and a cron line as five fields.")
    if "alias" in f"{error.context} {error.problem}":
        return Mistake(line, "A value that starts with `*`, as a cron line may, needs quotation marks.")
    return Mistake(line, f"This isn't valid YAML: {', '.join(filter(None, [error.context, error.problem]))}.")
