"""Workspaces, which are in the database."""

import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from liger_perf_bot.store.tables import Job, Upload
from liger_perf_workflows import archive
from liger_perf_workflows.workspace import Workspace


def latest_upload(session: Session, job_id: int) -> bytes:
    deflated = session.scalar(select(Upload.deflated_tar).where(Upload.job_id == job_id))
    return zlib.decompress(deflated) if deflated else archive.EMPTY


def unpacked_workspace(session: Session, job: Job, folder: Path) -> Workspace:
    root = folder / job.subject
    archive.unpack(latest_upload(session, job.id), root)
    return Workspace(root)


@contextmanager
def scratch_workspace(session: Session, job: Job) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="liger-perf-outcome-") as scratch:
        yield unpacked_workspace(session, job, Path(scratch))


def hand_on(session: Session, earlier: Job, later: Job) -> None:
    session.flush()
    if deflated := session.scalar(select(Upload.deflated_tar).where(Upload.job_id == earlier.id)):
        session.add(Upload(job_id=later.id, deflated_tar=deflated))
