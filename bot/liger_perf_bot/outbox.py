"""Writes to GitHub are stored with the change that calls for them, and sent later, once each."""

import base64
import re
import time
from collections.abc import Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session

from liger_perf_bot import messages, publishing
from liger_perf_bot.github_app import Posted, Repo
from liger_perf_bot.store.tables import InThread, Json, Kind, Write
from liger_perf_workflows.markdown import paragraphs

# GitHub's limit is 65,536 characters. The rest is room for the next step and the marker.
LONGEST_BODY = 60_000
_CLOCK_SKEW_SECONDS = 3600
_FENCE = re.compile(r"`{3,}")


def add(session: Session, thread: InThread, kind: Kind, payload: Json) -> Write:
    write = Write(
        installation=thread.installation, repository=thread.repository, issue=thread.issue, kind=kind, payload=payload
    )
    session.add(write)
    return write


def comment(session: Session, thread: InThread, body: str, last_line: str = "") -> Write:
    return add(session, thread, Kind.COMMENT, {"body": paragraphs(fitted(body).rstrip(), last_line)})


def edit(write: Write, body: str) -> None:
    """Edits that haven't left yet merge into one."""
    write.payload = {"body": body}
    write.due_at = write.due_at or time.time()


def plots(session: Session, thread: InThread, kernel: str, files: Mapping[str, bytes]) -> None:
    encoded = {path: base64.b64encode(content).decode() for path, content in files.items()}
    add(session, thread, Kind.PLOTS, {"message": messages.plots_commit(kernel), "files": encoded})


def fitted(body: str) -> str:
    """Cuts at a line's end, and closes the code block and folds that the cut leaves open."""
    if len(body.encode()) <= LONGEST_BODY:
        return body
    kept = body.encode()[:LONGEST_BODY].decode(errors="ignore")
    kept = kept.rpartition("\n")[0] or kept
    fence, folds = "", 0
    for line in kept.split("\n"):
        if fence:
            fence = "" if line.strip() == fence else fence
        elif opening := _FENCE.match(line):
            fence = opening[0]
        else:
            folds += line.count("<details>") - line.count("</details>")
    return paragraphs(f"{kept}\n{fence}".rstrip(), *["</details>"] * folds, messages.shortened())


def must_wait(session: Session, row_id: int) -> bool:
    """A thread reads in the order in which it was written."""
    write = session.get_one(Write, row_id)
    same_thread = select(Write.id).where(Write.repository == write.repository, Write.issue == write.issue)
    return session.scalars(same_thread.where(Write.id < write.id, Write.due_at.is_not(None))).first() is not None


def send(session: Session, repo: Repo, write: Write) -> None:
    resending, write.maybe_sent = write.maybe_sent, True
    session.commit()
    marker, posted = f"<!-- liger-perf:{write.marker} -->", None
    match write.kind:
        case Kind.COMMENT:
            posted = _send_comment(repo, write, marker, resending)
        case Kind.REACTION:
            # GitHub keeps one reaction of a kind for each user, so a resend is harmless.
            repo.react(write.issue, write.payload["comment"], write.payload["content"])
        case Kind.PLOTS:
            files = {path: base64.b64decode(content) for path, content in write.payload["files"].items()}
            publishing.push_plots(repo, files, write.payload["message"])
            write.payload = {}
        case Kind.PULL_REQUEST:
            posted = publishing.open_pull_request(repo, publishing.Proposal.model_validate(write.payload), marker)
    if posted:
        write.github_id, write.url = posted.id, posted.url
    write.due_at = write.failure = None


def _send_comment(repo: Repo, write: Write, marker: str, resending: bool) -> Posted | None:
    body = f"{write.payload['body']}\n{marker}"
    if write.github_id and repo.edit_comment(write.issue, write.github_id, body):
        return None
    if resending and (found := repo.find_comment(write.issue, marker, write.created_at - _CLOCK_SKEW_SECONDS)):
        # Its text may have changed since the call whose reply was lost.
        repo.edit_comment(write.issue, found.id, body)
        return found
    return repo.post_comment(write.issue, body)
