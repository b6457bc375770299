"""Reads a small YAML file as text values, and remembers each one's line."""

from dataclasses import dataclass, field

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


@dataclass
class Document:
    # Every scalar is a string, so that `no` and `1.10` stay as they were typed. Keys with no value are left out.
    value: object = None
    _lines: dict[Place, int] = field(default_factory=dict)

    def has(self, place: Place) -> bool:
        return place in self._lines

    def line(self, place: Place) -> int:
        return next((self._lines[place[:end]] for end in range(len(place), 0, -1) if place[:end] in self._lines), 1)

    def _read(self, node: yaml.Node, place: Place) -> object:
        line = self._lines.setdefault(place, node.start_mark.line + 1)
        # An alias can repeat a value, or hold itself.
        if len(self._lines) > _MOST_VALUES or len(place) > _DEEPEST:
            raise Mistake(line, "The file is nested too deeply or holds too many values.")
        if isinstance(node, yaml.SequenceNode):
            return [self._read(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            return None if node.style is None and node.value in _NOTHING else node.value.strip()
        values = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise Mistake(line, "A key must be a word.")
            name = key.value.strip().lower().replace("-", "_")
            if (*place, name) in self._lines:
                raise Mistake(line, f"{quoted(name)} is given twice; the first is on line {self._lines[*place, name]}.")
            self._lines[*place, name] = line
            values[name] = self._read(value, (*place, name))
        return {name: value for name, value in values.items() if value is not None}


def read(content: bytes) -> Document:
    # Pasted from a web page, indentation is often no-break spaces.
    text = _decoded(content).replace("\u00a0", " ")
    document = Document()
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
    document.value = document._read(nodes[0], ()) if nodes else None
    return document


def _decoded(content: bytes) -> str:
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    # A byte of another code page is harmless in a comment, and no value accepts what replaces it.
    return content.decode(encoding, errors="replace")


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
