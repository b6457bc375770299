"""Pushes plots and patches. Each step looks for its own effect first, so any may be repeated."""

from collections.abc import Mapping

from liger_perf_bot import messages
from liger_perf_bot.github_app import Posted, Repo
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record, Refusal

# An App can't upload attachments, and images don't belong in the project's history.
PLOTS_BRANCH = "liger-perf/plots"


class Proposal(Record):
    title: str
    body: str
    draft: bool
    patch: Patch
    branch: str
    base_branch: str
    snapshot: str


def push_plots(repo: Repo, files: Mapping[str, bytes], message: str) -> None:
    head = repo.head(PLOTS_BRANCH)
    if head is None:
        repo.create_branch(PLOTS_BRANCH, repo.commit(None, files, message))
    elif missing := {path: content for path, content in files.items() if repo.file(path, head) != content}:
        repo.advance_branch(PLOTS_BRANCH, repo.commit(head, missing, message))


def open_pull_request(repo: Repo, proposal: Proposal, marker: str) -> Posted:
    if opened := repo.find_pull_request(proposal.branch):
        return opened
    base = _unchanged_base(repo, proposal)
    files = {path: source.encode() for path, source in proposal.patch.sources.items()}
    pushed = repo.head(proposal.branch)
    if pushed is None:
        repo.create_branch(proposal.branch, repo.commit(base, files, proposal.title))
    elif any(repo.file(path, pushed) != content for path, content in files.items()):
        raise Refusal(messages.branch_taken(proposal.branch))
    body = f"{proposal.body}\n{marker}"
    return repo.open_pull_request(proposal.base_branch, proposal.branch, proposal.title, body, proposal.draft)


def _unchanged_base(repo: Repo, proposal: Proposal) -> str:
    """The base branch's head, provided that the patch's files are there as they were measured."""
    head = repo.head(proposal.base_branch)
    if head is None:
        raise Refusal(messages.no_branch(proposal.base_branch))
    for path, change in proposal.patch.files.items():
        if repo.file(path, proposal.snapshot) != change.before.encode():
            raise Refusal(messages.not_from_the_snapshot(path, proposal.snapshot))
        if head != proposal.snapshot and repo.file(path, head) != change.before.encode():
            raise Refusal(messages.changed_upstream(path, proposal.base_branch, proposal.snapshot))
    return head
