"""Pushes plots and patches. Each step looks for its own effect first, so any may be repeated."""

import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from functools import partial

from liger_perf_bot.github.repo import Posted, Repo
from liger_perf_bot.messages import failures, progress
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.text.markdown import paragraphs

BRANCHES = "liger-perf"
# An App can't upload attachments, and images don't belong in the project's history.
PLOTS_BRANCH = f"{BRANCHES}/plots"
_MARKER = re.compile(r"<!-- liger-perf:\w+ -->")
_LONGEST_BODY = 65_536


class Update(Record):
    """One of the bot's pull requests, as it stood when a revision was asked for."""

    number: int
    part: str
    branch: str
    head: str
    # Those that it changes.
    paths: list[str]
    # As the bot last wrote them.
    title: str
    body: str


class Proposal(Record):
    title: str
    body: str
    draft: bool
    patch: Patch
    branch: str
    base_branch: str
    snapshot: str
    part: str = ""
    update: Update | None = None


def push_files(repo: Repo, files: Mapping[str, bytes], message: str) -> None:
    head = repo.head(PLOTS_BRANCH)
    if missing := {path: content for path, content in files.items() if not head or repo.file(path, head) != content}:
        repo.move_branch(PLOTS_BRANCH, repo.commit(head, missing, message), head)


def publish(repo: Repo, proposal: Proposal, body: str) -> Posted:
    return _add_to(repo, proposal.update, proposal, body) if proposal.update else _open(repo, proposal, body)


def _add_to(repo: Repo, update: Update, proposal: Proposal, body: str) -> Posted:
    """A commit on top, so that the reviews keep their places. What others have pushed stays."""
    if not (head := repo.pull_request_head(update.number)).is_open:
        raise Refusal(failures.closed_meanwhile())
    check_snapshot(repo, proposal.patch, proposal.snapshot)
    wanted = {path: repo.file(path, proposal.snapshot) for path in update.paths} | _files_after(proposal.patch)
    there = {path: repo.file(path, head.commit) for path in wanted}
    files = {path: its for path, its in wanted.items() if there[path] != its}
    for path in files:
        if there[path] != repo.file(path, update.head if path in update.paths else proposal.snapshot):
            raise Refusal(failures.changed_on_the_branch(path))
    if files:
        repo.move_branch(head.branch, repo.commit(head.commit, files, proposal.title, keeps_modes=True), head.commit)
    title, present = repo.pull_request_text(update.number)
    # An edit whose reply was lost has left its marker.
    text = present if body.rpartition("\n")[2] in present else _with_peoples_lines(body, update.body, present)
    return repo.edit_pull_request(update.number, title if update.title not in ("", title) else proposal.title, text)


def _with_peoples_lines(body: str, written: str, present: str) -> str:
    """Set apart, since they may be about the earlier diff."""
    lines = [each for each in present.splitlines() if each != progress.kept_text() and not _MARKER.fullmatch(each)]
    steps = SequenceMatcher(None, written.splitlines(), lines, autojunk=False).get_opcodes()
    added = "\n\n".join("\n".join(lines[start:end]) for kind, _, _, start, end in steps if kind != "equal").strip()
    return paragraphs(body, progress.kept_text(), added)[:_LONGEST_BODY] if added else body


def _open(repo: Repo, proposal: Proposal, body: str) -> Posted:
    if opened := repo.find_pull_request(proposal.branch):
        return opened
    base, files = _unchanged_base(repo, proposal), _files_after(proposal.patch)
    pushed = repo.head(proposal.branch)
    if pushed is None:
        repo.move_branch(proposal.branch, repo.commit(base, files, proposal.title, keeps_modes=True), None)
    elif first_difference(repo, proposal.patch, pushed):
        raise Refusal(failures.branch_taken(proposal.branch))
    return repo.open_pull_request(proposal.base_branch, proposal.branch, proposal.title, body, proposal.draft)


def first_difference(repo: Repo, patch: Patch, commit: str) -> str | None:
    """A file that the commit doesn't have as the patch leaves it."""
    return next((path for path, content in _files_after(patch).items() if repo.file(path, commit) != content), None)


def _files_after(patch: Patch) -> dict[str, bytes | None]:
    return {path: None if each.after is None else each.after.encode() for path, each in patch.files.items()}


def check_snapshot(repo: Repo, patch: Patch, snapshot: str) -> None:
    if path := patch.first_stale(partial(repo.file, commit=snapshot)):
        raise Refusal(failures.not_from_the_snapshot(path, snapshot))


def _unchanged_base(repo: Repo, proposal: Proposal) -> str:
    """The base branch's head, provided that the patch's files are there as they were measured."""
    head = repo.head(proposal.base_branch)
    if head is None:
        raise Refusal(failures.no_branch(proposal.base_branch))
    check_snapshot(repo, proposal.patch, proposal.snapshot)
    if head != proposal.snapshot and (path := proposal.patch.first_stale(partial(repo.file, commit=head))):
        raise Refusal(failures.changed_upstream(path, proposal.base_branch, proposal.snapshot))
    return head
