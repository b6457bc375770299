"""What the pages show of a job's workspace. It is read as a stream, since it may unpack to 128 MB."""

import hashlib
import io
import tarfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from liger_perf_bot.store.tables import Job, Upload
from liger_perf_workflows.registry_entries import EXPORT

_COMPARISON = "records/comparison.json"
_PNG = b"\x89PNG\r\n\x1a\n"
_LARGEST_PLOT, _LARGEST_RECORD = 5 * 2**20, 16 * 2**20
_MOST_PLOTS = 40


@dataclass
class Contents:
    # Each one's path, by the digest that also names it on the bot's branch of plots.
    plots: dict[str, str] = field(default_factory=dict)
    search_record: bytes | None = None
    has_kernels: bool = False


def contents(session: Session, job: Job) -> Contents:
    found = Contents()
    for name, content in _files(session, job, lambda member: _is_plot(member) or member.name in (_COMPARISON, EXPORT)):
        if name == _COMPARISON:
            found.search_record = content
        elif name == EXPORT:
            found.has_kernels = bool(content)
        elif content.startswith(_PNG) and len(found.plots) < _MOST_PLOTS:
            found.plots[_digest(content)] = name
    return found


def plot(session: Session, job: Job, digest: str) -> bytes | None:
    plots = (content for _, content in _files(session, job, _is_plot) if content.startswith(_PNG))
    return next((content for content in plots if _digest(content) == digest), None)


def kernels(session: Session, job: Job) -> bytes | None:
    return next((content for _, content in _files(session, job, lambda member: member.name == EXPORT)), None)


def _files(session: Session, job: Job, wanted: Callable[[tarfile.TarInfo], bool]) -> Iterator[tuple[str, bytes]]:
    """The archive was checked when it was uploaded. A file that is too large comes back empty."""
    if deflated := session.scalar(select(Upload.deflated_tar).where(Upload.job_id == job.id)):
        with tarfile.open(fileobj=_Inflating(deflated), mode="r|") as archive:
            for member in filter(wanted, archive):
                content = archive.extractfile(member)
                yield member.name, content.read() if content and member.size <= _LARGEST_RECORD else b""


def _is_plot(member: tarfile.TarInfo) -> bool:
    return member.name.endswith(".png") and member.size <= _LARGEST_PLOT


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class _Inflating(io.RawIOBase):
    def __init__(self, deflated: bytes) -> None:
        self._deflated, self._inflater = io.BytesIO(deflated), zlib.decompressobj()

    def readinto(self, buffer: Any) -> int:
        inflater, chunk = self._inflater, b""
        while not chunk and not inflater.eof:
            fed = inflater.unconsumed_tail or self._deflated.read(len(buffer))
            chunk = inflater.decompress(fed, len(buffer))
            if not fed:
                break
        buffer[: len(chunk)] = chunk
        return len(chunk)
