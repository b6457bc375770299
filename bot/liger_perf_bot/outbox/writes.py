"""Writes to GitHub are stored with the change that calls for them, and sent later by `sending`."""

import base64
import hashlib
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import null
from sqlalchemy.orm import Session

from liger_perf_bot.messages import progress
from liger_perf_bot.outbox.pull_requests import PLOTS_BRANCH
from liger_perf_bot.store.base import Json
from liger_perf_bot.store.tables import InThread, Job, Kind, Write
from liger_perf_workflows.text.markdown import paragraphs

# GitHub's limit is 65,536 characters. The rest is room for the next step and the marker.
LONGEST_BODY = 60_000
_FENCE = re.compile(r"`{3,}")


@dataclass(frozen=True)
class Thread:
    installation: int
    repository: str
    issue: int


def add(session: Session, thread: InThread, kind: Kind, payload: Json) -> Write:
    write = Write(
        installation=thread.installation, repository=thread.repository, issue=thread.issue, kind=kind, payload=payload
    )
    write.created_at = time.time()
    session.add(write)
    return write


def comment(session: Session, thread: InThread, body: str, last_line: str = "") -> Write:
    return add(session, thread, Kind.COMMENT, {"body": paragraphs(body.rstrip(), last_line)})


def unposted_comment(session: Session, thread: InThread) -> Write:
    """Stands in for the status comment of a job that has none."""
    write = comment(session, thread, "")
    # None would give the column its default, which is now.
    write.due_at = null()
    return write


def edit(session: Session, posted: Write, body: str, restores: bool = True) -> None:
    """A row of its own, so that nobody changes a write while another replica sends it.

    With `restores`, a comment that someone has deleted is posted again.
    """
    add(session, posted, Kind.EDIT, {"of": posted.id, "body": body, "restores": restores})


def linked_files(session: Session, job: Job, files: Mapping[str, bytes]) -> dict[str, str]:
    """Pushes the files to the bot's own branch, and gives each one's page."""
    subject = job.subject
    # Named by content, so that a link always shows what it was posted with.
    paths = {
        name: f"{subject}/{hashlib.sha256(content).hexdigest()[:16]}.{name.rpartition('.')[2]}"
        for name, content in files.items()
    }
    encoded = {paths[name]: base64.b64encode(content).decode() for name, content in files.items()}
    add(session, job, Kind.FILES, {"message": progress.files_commit(subject), "files": encoded})
    return {name: f"{job.repository_url}/blob/{PLOTS_BRANCH}/{path}" for name, path in paths.items()}


def fitted(session: Session, job: Job, body: str) -> str:
    whole = body.encode(errors="replace")
    if len(whole) <= LONGEST_BODY:
        return whole.decode()
    (link,) = linked_files(session, job, {"whole.md": whole}).values()
    return paragraphs(cut(whole), progress.shortened(link))


def cut(body: bytes) -> str:
    """Cuts at a line's end, and closes the code block and folds that the cut leaves open."""
    # Half a line could end inside a code span, and leave what it holds as markup.
    kept = body[:LONGEST_BODY].decode(errors="ignore").rpartition("\n")[0]
    fence, folds = "", 0
    for line in kept.split("\n"):
        if fence:
            fence = "" if line.strip() == fence else fence
        elif opening := _FENCE.match(line):
            fence = opening[0]
        else:
            folds += line.startswith("<details>") - line.startswith("</details>")
    return paragraphs(f"{kept}\n{fence}".rstrip(), *["</details>"] * folds).rstrip()
