"""A change to some files, named by the hash of its diff."""

import difflib
import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from liger_perf_workflows.record import Record

_NO_FILE = "/dev/null"


class FileChange(Record):
    """None stands for a file that isn't there."""

    before: str | None
    after: str | None

    @property
    def old_text(self) -> str:
        return self.before or ""

    @property
    def new_text(self) -> str:
        return self.after or ""


class Patch(Record):
    """Holds whole files, so that nobody has to apply a diff to know what will be pushed."""

    files: dict[str, FileChange]

    @property
    def diff(self) -> str:
        # Only git's headers can show an empty file, and git wants them on every file or on none.
        with_headers = any(None in (change.before, change.after) for change in self.files.values())
        return "".join(line for path in sorted(self.files) for line in _diff(path, self.files[path], with_headers))

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.diff.encode()).hexdigest()

    @property
    def sources(self) -> dict[str, str]:
        """The files that are there afterwards."""
        return {path: change.after for path, change in self.files.items() if change.after is not None}

    @property
    def lines_changed(self) -> int:
        opcodes = (opcode for change in self.files.values() for opcode in _edits(change))
        return sum((i2 - i1) + (j2 - j1) for _, i1, i2, j1, j2 in opcodes)

    def holds(self, part: "Patch") -> bool:
        return all(self.files.get(path) == change for path, change in part.files.items())

    def new_lines(self, path: str) -> list[int]:
        """The numbers, from 1, of the lines that the patch writes; for a deletion, the line after it."""
        return [n + 1 for _, _, _, j1, j2 in _edits(self.files[path]) for n in range(j1, max(j2, j1 + 1))]

    def write_to(self, checkout: Path) -> None:
        for path, change in self.files.items():
            if change.after is None:
                (checkout / path).unlink(missing_ok=True)
            else:
                (checkout / path).parent.mkdir(parents=True, exist_ok=True)
                (checkout / path).write_bytes(change.after.encode())

    def first_stale(self, read: Callable[[str], bytes | None]) -> str | None:
        """A file that is no longer what the patch was made from. `read` gives None for one that isn't there."""
        expected = {path: None if each.before is None else each.before.encode() for path, each in self.files.items()}
        return next((path for path, content in expected.items() if read(path) != content), None)


def joined_patches(patches: Iterable[Patch]) -> Patch:
    """Where two change one file, the first stands."""
    return Patch(files={path: change for each in reversed(list(patches)) for path, change in each.files.items()})


def _lines(text: str) -> list[str]:
    # str.splitlines also splits at form feeds, which git doesn't.
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])


def _edits(change: FileChange) -> list[tuple[str, int, int, int, int]]:
    matcher = difflib.SequenceMatcher(None, _lines(change.old_text), _lines(change.new_text), autojunk=False)
    return [opcode for opcode in matcher.get_opcodes() if opcode[0] != "equal"]


def _diff(path: str, change: FileChange, with_header: bool) -> Iterator[str]:
    old, new = f"a/{path}", f"b/{path}"
    if with_header and change.before != change.after:
        yield f"diff --git {old} {new}\n"
        if None in (change.before, change.after):
            yield f"{'new' if change.before is None else 'deleted'} file mode 100644\n"
    ends = _NO_FILE if change.before is None else old, _NO_FILE if change.after is None else new
    for line in difflib.unified_diff(_lines(change.old_text), _lines(change.new_text), *ends):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
