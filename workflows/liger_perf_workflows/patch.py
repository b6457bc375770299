"""A change to some files, named by the hash of its diff."""

import difflib
import hashlib
from collections.abc import Iterator

from liger_perf_workflows.record import Record

# What a patch between two commits holds for a file that is gone.
REMOVED = "\0removed\n"


class FileChange(Record):
    before: str
    after: str


class Patch(Record):
    """Holds whole files, so that nobody has to apply a diff to know what will be pushed."""

    files: dict[str, FileChange]

    @property
    def diff(self) -> str:
        return "".join(line for path in sorted(self.files) for line in _diff_lines(path, self.files[path]))

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.diff.encode()).hexdigest()

    @property
    def sources(self) -> dict[str, str]:
        return {path: change.after for path, change in self.files.items()}

    @property
    def lines_changed(self) -> int:
        opcodes = (opcode for change in self.files.values() for opcode in _edits(change))
        return sum((i2 - i1) + (j2 - j1) for _, i1, i2, j1, j2 in opcodes)

    def new_lines(self, path: str) -> list[int]:
        """The numbers, from 1, of the lines that the patch writes; for a deletion, the line after it."""
        return [n + 1 for _, _, _, j1, j2 in _edits(self.files[path]) for n in range(j1, max(j2, j1 + 1))]


def _lines(text: str) -> list[str]:
    # str.splitlines also splits at form feeds, which git doesn't.
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])


def _edits(change: FileChange) -> list[tuple[str, int, int, int, int]]:
    matcher = difflib.SequenceMatcher(None, _lines(change.before), _lines(change.after), autojunk=False)
    return [opcode for opcode in matcher.get_opcodes() if opcode[0] != "equal"]


def _diff_lines(path: str, change: FileChange) -> Iterator[str]:
    for line in difflib.unified_diff(_lines(change.before), _lines(change.after), f"a/{path}", f"b/{path}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
