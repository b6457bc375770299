"""Pushes plots and patches. Each step looks for its own effect first, so any may be repeated."""

from collections.abc import Mapping
from functools import partial

from liger_perf_bot.github.repo import Posted, Repo
from liger_perf_bot.messages import failures
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record, Refusal

BRANCHES = "liger-perf"
# An App can't upload attachments, and images don't belong in the project's history.
PLOTS_BRANCH = f"{BRANCHES}/plots"


class Proposal(Record):
    title: str
    body: str
    draft: bool
    patch: Patch
    branch: str
    base_branch: str
    snapshot: str


def push_files(repo: Repo, files: Mapping[str, bytes], message: str) -> None:
    head = repo.head(PLOTS_BRANCH)
    if missing := {path: content for path, content in files.items() if not head or repo.file(path, head) != content}:
        repo.move_branch(PLOTS_BRANCH, repo.commit(head, missing, message), head)


def open_pull_request(repo: Repo, proposal: Proposal, body: str) -> Posted:
    if opened := repo.find_pull_request(proposal.branch):
        return opened
    base = _unchanged_base(repo, proposal)
    files = {path: None if each.after is None else each.after.encode() for path, each in proposal.patch.files.items()}
    pushed = repo.head(proposal.branch)
    if pushed is None:
        repo.move_branch(proposal.branch, repo.commit(base, files, proposal.title, keeps_modes=True), None)
    elif any(repo.file(path, pushed) != content for path, content in files.items()):
        raise Refusal(failures.branch_taken(proposal.branch))
    return repo.open_pull_request(proposal.base_branch, proposal.branch, proposal.title, body, proposal.draft)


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
