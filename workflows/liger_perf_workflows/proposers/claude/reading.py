"""What the tool `read` shows of a checkout."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from liger_perf_workflows.liger.paths import Tree
from liger_perf_workflows.llm.agent import BadCall
from liger_perf_workflows.proposers.claude.tools import Read

# No part starts with a dot, which keeps it inside the checkout, and out of git's folder and of `.env`.
_INSIDE = re.compile(r"[\w*][\w*.-]*(/[\w*][\w*.-]*)*")
_SOURCE = (".py", ".md", ".toml", ".cfg")
_MOST_LINES, _MOST_FOUND, _LONGEST_LINE = 500, 100, 300


def shown(call: Read, tree: Tree, edited: Mapping[str, str]) -> str:
    """`edited` are the files in which the call's version differs from the checkout."""
    asked = call.path.removesuffix("/**").removesuffix("/")
    if not _INSIDE.fullmatch(asked) or re.search(r"[^/]\*\*|\*\*[^/]", asked):
        raise BadCall("A path starts at the checkout's root, and has no part that starts with a dot.")
    found_files = tree.files(asked) or tree.files(f"{asked}/**/*")
    paths = [path for path in found_files if path.endswith(_SOURCE) and _INSIDE.fullmatch(path)]
    if not paths:
        raise BadCall(f"No file matches that and ends in {', '.join(_SOURCE)}.")

    def lines(path: str) -> list[str]:
        with suppress(UnicodeDecodeError):
            return (edited.get(path) or tree.read(path)).splitlines()
        return []

    def found() -> Iterator[str]:
        for path in paths:
            numbered = enumerate(lines(path), start=1)
            yield from (
                f"{path}:{n}: {line.strip()[:_LONGEST_LINE]}" for n, line in numbered if call.containing in line
            )

    if call.containing:
        return _at_most(list(found()), _MOST_FOUND) or "No line holds that text."
    if paths != [asked]:
        return _at_most(paths, _MOST_FOUND)
    if call.first_line > max(len(whole := lines(asked)), 1):
        raise BadCall(f"The file has only {len(whole)} lines.")
    last = min(call.first_line + _MOST_LINES - 1, len(whole))
    return "\n".join([f"Lines {call.first_line} to {last} of {len(whole)}:", *whole[call.first_line - 1 : last]])


def _at_most(lines: list[str], most: int) -> str:
    return "\n".join([*lines[:most], *[f"({len(lines) - most} more)"] * (len(lines) > most)])
