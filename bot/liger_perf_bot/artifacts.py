"""What the bot keeps on disk beside its database: workspaces and source archives."""

import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from liger_perf_bot.store.tables import Job
from liger_perf_workflows import archive
from liger_perf_workflows.workspace import Workspace


@dataclass(frozen=True)
class Artifacts:
    root: Path

    def keep_upload(self, job: Job, fence: int, packed: bytes) -> None:
        """Each attempt has a file of its own, so a late upload can't replace a later attempt's."""
        archive.read(packed)
        write_whole(self._folder(job) / f"{fence:06}.tar", [packed])
        for superseded in self._uploads(job)[:-1]:
            superseded.unlink(missing_ok=True)

    def latest_upload(self, job: Job) -> bytes:
        uploads = self._uploads(job)
        return uploads[-1].read_bytes() if uploads else archive.pack(self._workspace_folder(job))

    def unpacked_workspace(self, job: Job, folder: Path | None = None) -> Workspace:
        folder = folder or self._workspace_folder(job)
        packed = self.latest_upload(job)
        shutil.rmtree(folder, ignore_errors=True)
        archive.unpack(packed, folder)
        return Workspace(folder)

    def source_file(self, commit: str) -> Path:
        return self.root / "sources" / f"{commit}.tar.gz"

    def _folder(self, job: Job) -> Path:
        return self.root / "jobs" / job.key

    def _workspace_folder(self, job: Job) -> Path:
        return self._folder(job) / "optimization" / job.request.kernel

    def _uploads(self, job: Job) -> list[Path]:
        return sorted(self._folder(job).glob("*.tar"))


def write_whole(path: Path, chunks: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch) / "draft"
        with draft.open("wb") as file:
            file.writelines(chunks)
        draft.replace(path)
