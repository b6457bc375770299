"""The folder `optimization/{kernel}/`: all that a job's stages leave for each other and for people."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from liger_perf_workflows.record import Record, Refusal

FORMAT_VERSION = 1

R = TypeVar("R", bound=Record)


class _Format(Record):
    version: int


@dataclass(frozen=True)
class Workspace:
    root: Path

    def write(self, name: str, content: str | bytes) -> None:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # A reader, or an upload, never sees half a file. Several jobs may write to a cache at once.
        draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)

    def save(self, name: str, record: Record) -> None:
        self.write("records/format.json", _Format(version=FORMAT_VERSION).model_dump_json())
        self.write(f"records/{name}.json", record.model_dump_json())

    def has(self, name: str) -> bool:
        return (self.root / "records" / f"{name}.json").is_file()

    def forget(self, name: str) -> None:
        (self.root / "records" / f"{name}.json").unlink(missing_ok=True)

    def load(self, name: str, kind: type[R]) -> R:
        version = self._read("format", _Format).version
        if version > FORMAT_VERSION:
            raise Refusal(f"The workspace has format {version}; this liger-perf reads up to {FORMAT_VERSION}.")
        return self._read(name, kind)

    def find(self, name: str, kind: type[R]) -> R | None:
        return self.load(name, kind) if self.has(name) else None

    def _read(self, name: str, kind: type[R]) -> R:
        try:
            return kind.model_validate_json((self.root / "records" / f"{name}.json").read_bytes())
        except (OSError, ValidationError) as error:
            raise Refusal(f"The workspace's record `{name}` is missing or damaged.") from error
