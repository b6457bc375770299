"""A terminal job's folder: a new one, or that of a stopped job, if it still fits the checkout and the GPU."""

import fcntl
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Self

from pydantic import JsonValue, ValidationError

from liger_perf_runners.lab.checkout import is_liger
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.releases import cache_folder
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.request import Request
from liger_perf_workflows.workflow import Q
from liger_perf_workflows.workspace import Workspace

_RECORD = "job"
_START_AFRESH = "Leave `--resume` out to start afresh; the workspace is then moved aside."


class TerminalJob(Record):
    """What the bot's store would hold of a job."""

    # For the workflow's `request_type`.
    request: dict[str, JsonValue]
    commit: str
    sources_sha256: str
    machine: Machine
    given: dict[str, Patch]

    @classmethod
    def on(cls, lab: Lab, machine: Machine, request: Request, sources: Sequence[str], given: dict[str, Patch]) -> Self:
        digest = hashlib.sha256("\0".join(map(lab.read, sources)).encode()).hexdigest()
        asked = request.model_dump(mode="json")
        return cls(request=asked, commit=lab.commit, sources_sha256=digest, machine=machine, given=given)

    def continued_by(self, new: Q) -> Q:
        """An option that isn't given again keeps its value."""
        try:
            old = type(new).model_validate(self.request)
        except ValidationError:
            raise Refusal(f"The stopped job is another command's. {_START_AFRESH}") from None
        given = {name: getattr(new, name) for name in type(new).model_fields if name in new.model_fields_set}
        stated = {name: value for name, value in given.items() if value not in ({}, None)}
        for name, value in stated.items():
            if name not in new.free_on_resume and value != getattr(old, name):
                had = old.option_in_words(name)
                raise Refusal(f"The stopped job has {had}, and that can't be changed. {_START_AFRESH}")
        return old.model_copy(update=stated)


def default_folder(source: Path, name: str) -> Path:
    # A new folder in the user's checkout would be a change to it.
    inside = Path.cwd().resolve().is_relative_to(source.resolve())
    return (cache_folder() if inside else Path.cwd()) / "optimization" / name


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """The lock lies elsewhere, since the folder may be moved aside."""
    root = _at(folder).root
    (locks := cache_folder() / "locks").mkdir(parents=True, exist_ok=True)
    with (locks / hashlib.sha256(bytes(root)).hexdigest()).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refusal(
                f"Another job is using `{root}`. Wait for it, or give `--workspace` another folder."
            ) from None
        yield


def new_workspace(folder: Path, job: TerminalJob) -> Workspace:
    (workspace := empty_workspace(folder)).save(_RECORD, job)
    return workspace


def empty_workspace(folder: Path) -> Workspace:
    """An earlier job's workspace moves aside to `NAME.1`, `NAME.2` and so on."""
    workspace = _at(folder)
    if (folder := workspace.root).exists() and any(folder.iterdir()):
        if not workspace.has("format") or (folder / ".git").exists() or is_liger(folder):
            raise Refusal(f"`{folder}` holds files that are not a job's. Give `--workspace` a new or empty folder.")
        folder.rename(next(aside for n in count(1) if not (aside := Path(f"{folder}.{n}")).exists()))
    return workspace


def stopped_job(folder: Path) -> TerminalJob:
    if not _at(folder).has(_RECORD):
        raise Refusal(f"`{folder}` holds no job to resume. `--workspace` names another folder.")
    return _at(folder).load(_RECORD, TerminalJob)


def reopen_workspace(folder: Path, job: TerminalJob, stopped: TerminalJob) -> tuple[Workspace, TerminalJob]:
    if job.sources_sha256 != stopped.sources_sha256:
        raise Refusal(f"Its source has changed since the job began; undo that to resume. {_START_AFRESH}")
    if job.commit != stopped.commit:
        raise Refusal(f"The job began at {stopped.commit}, but the checkout is at {job.commit}. {_START_AFRESH}")
    if (job.machine.capability, job.machine.simulated) != (stopped.machine.capability, stopped.machine.simulated):
        raise Refusal(f"The job began on {stopped.machine.gpu}, but this is {job.machine.gpu}. {_START_AFRESH}")
    job = job.model_copy(update={"given": stopped.given | job.given})
    _at(folder).save(_RECORD, job)
    return _at(folder), job


def _at(folder: Path) -> Workspace:
    return Workspace(folder.expanduser().resolve())
