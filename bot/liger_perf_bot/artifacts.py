"""Workspaces, which are in the database, and each replica's cache of source archives."""

import tempfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from liger_perf_bot.store.tables import Job, Upload
from liger_perf_workflows import archive, wire
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.workspace import Workspace


def latest_upload(session: Session, job_id: int) -> bytes:
    deflated = session.scalar(select(Upload.deflated_tar).where(Upload.job_id == job_id))
    return zlib.decompress(deflated) if deflated else archive.EMPTY


def unpacked_workspace(session: Session, job: Job, folder: Path) -> Workspace:
    root = folder / job.request.kernel
    archive.unpack(latest_upload(session, job.id), root)
    return Workspace(root)


def keep_source(path: Path, chunks: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch) / "draft"
        with draft.open("wb") as file:
            for chunk in chunks:
                file.write(chunk)
                if file.tell() > wire.LARGEST_SOURCE:
                    raise Refusal(f"The repository's archive is larger than {wire.LARGEST_SOURCE // 2**30} GB.")
        draft.replace(path)
