"""Sends the outbox: in order within a thread, once each, and at a pace that GitHub allows."""

import base64
import time
from functools import cache

from sqlalchemy import Select, exists, select
from sqlalchemy.orm import Session, aliased

from liger_perf_bot.context import Bot
from liger_perf_bot.github import check_runs, issues, reviews
from liger_perf_bot.github.repo import Posted, Repo
from liger_perf_bot.jobs import write_pace
from liger_perf_bot.outbox import pull_requests, writes
from liger_perf_bot.store.base import NOW, Json
from liger_perf_bot.store.tables import Kind, Write

_CLOCK_SKEW_SECONDS = 3600
# A commit is a blob for each file, a tree, the commit and a branch.
_CALLS = {Kind.FILES: 3, Kind.PULL_REQUEST: 5, Kind.TIDY: 0}


@cache
def due_writes() -> Select[int]:
    """A thread reads in the order in which it was written."""
    earlier = aliased(Write)
    same_thread = (earlier.repository == Write.repository) & (earlier.issue == Write.issue)
    held_up = exists().where(same_thread, earlier.due_at > 0, earlier.id < Write.id, earlier.kind != Kind.TIDY)
    return select(Write.id).where(Write.due_at <= NOW, Write.lease_until <= NOW, ~held_up).order_by(Write.due_at)


def send(bot: Bot, session: Session, write: Write) -> None:
    if not _is_superseded(session, write):
        write_pace.charge(bot, _CALLS.get(write.kind, 1) + len(write.payload.get("files", ())))
        resending, write.maybe_sent = write.maybe_sent, True
        session.commit()
        if posted := _send(bot, session, write, resending):
            write.github_id, write.url = posted.id, posted.url
    if write.kind in (Kind.EDIT, Kind.FILES, Kind.CHECK_RUN, Kind.ISSUE, Kind.ISSUE_EDIT):
        write.payload = {}
    write.due_at = write.failure = None


def tidy_after(bot: Bot, session: Session, write: Write) -> None:
    """GitHub can't be told to refuse a late call, so a copy that one makes is looked for and deleted."""
    if write.kind is Kind.COMMENT:
        tidy = writes.add(session, write, Kind.TIDY, {"of": write.id})
        tidy.due_at = time.time() + bot.settings.worker_lease_seconds


def _is_superseded(session: Session, write: Write) -> bool:
    # One that may have posted the comment anew has to find that out.
    if write.kind is not Kind.EDIT or write.maybe_sent:
        return False
    waiting = select(Write.id, Write.payload).where(
        Write.repository == write.repository, Write.issue == write.issue, Write.due_at > 0, Write.kind == Kind.EDIT
    )
    return any(later > write.id and edit["of"] == write.payload["of"] for later, edit in session.execute(waiting))


def _send(bot: Bot, session: Session, write: Write, resending: bool) -> Posted | None:
    repo, payload = bot.repo(write), write.payload
    earlier = session.get_one(Write, payload["of"]) if "of" in payload else write
    match write.kind:
        case Kind.COMMENT | Kind.EDIT:
            body = _marked(earlier, payload["body"])
            edited = earlier.github_id and repo.edit_comment(write.issue, earlier.github_id, body)
            if not edited and payload.get("restores", True):
                posted = _post(bot, session, earlier, payload["body"], resending)
                earlier.github_id, earlier.url = posted.id, posted.url
        case Kind.TIDY:
            copies = _copies(repo, earlier)
            if earlier.github_id in [copy.id for copy in copies]:
                for copy in copies:
                    if copy.id != earlier.github_id:
                        repo.delete_comment(write.issue, copy.id)
        case Kind.REACTION:
            # GitHub keeps one reaction of a kind for each user, so a resend is harmless.
            if payload.get("inline"):
                reviews.react(repo, payload["comment"], payload["content"])
            else:
                repo.react(write.issue, payload["comment"], payload["content"])
        case Kind.FILES:
            files = {path: base64.b64decode(content) for path, content in payload["files"].items()}
            pull_requests.push_files(repo, files, payload["message"])
        case Kind.PULL_REQUEST:
            proposal = pull_requests.Proposal.model_validate(payload)
            return pull_requests.publish(repo, proposal, _marked(write, proposal.body))
        case Kind.DISPATCH:
            found = repo.find_run(payload["workflow"], payload["title"]) if resending else None
            return found or repo.dispatch(payload["workflow"], payload["branch"], payload["inputs"])
        case Kind.STOP_RUN:
            if run := earlier.github_id or _run_id(repo, earlier):
                repo.cancel_run(run)
        case Kind.CHECK_RUN:
            _show_check_run(repo, earlier, payload["commit"], payload["fields"], resending)
        case Kind.ISSUE:
            found = issues.find(repo, _marked(write, "").strip(), _earliest(write)) if resending else None
            return found or issues.create(repo, payload["title"], _marked(write, payload["body"]))
        case Kind.ISSUE_EDIT:
            issues.update(repo, write.issue, payload)
    return None


def _post(bot: Bot, session: Session, write: Write, body: str, resending: bool) -> Posted:
    repo = bot.repo(write)
    if resending:
        if copies := _copies(repo, write):
            return copies[0]
        tidy_after(bot, session, write)
    return repo.post_comment(write.issue, _marked(write, body))


def _show_check_run(repo: Repo, first: Write, commit: str, fields: Json, resending: bool) -> None:
    if first.github_id is None and resending and (found := check_runs.find(repo, commit, fields["name"], first.marker)):
        first.github_id, first.url = found.id, found.url
    if first.github_id is None:
        created = check_runs.create(repo, commit, first.marker, fields)
        first.github_id, first.url = created.id, created.url
    else:
        check_runs.update(repo, first.github_id, fields)


def _copies(repo: Repo, write: Write) -> list[Posted]:
    return repo.own_comments(write.issue, _marked(write, "").strip(), _earliest(write))


def _earliest(write: Write) -> float:
    return write.created_at - _CLOCK_SKEW_SECONDS


def _run_id(repo: Repo, dispatch: Write) -> int | None:
    run = None if dispatch.failure else repo.find_run(dispatch.payload["workflow"], dispatch.payload["title"])
    return run.id if run else None


def _marked(write: Write, body: str) -> str:
    return f"{body}\n<!-- liger-perf:{write.marker} -->"
