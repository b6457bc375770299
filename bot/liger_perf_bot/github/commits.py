"""Reads a repository's history."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from urllib.parse import quote

from github import GithubException
from github import UnknownObjectException as NotFound

from liger_perf_bot.github.repo import PAGE, Repo
from liger_perf_bot.messages import failures
from liger_perf_workflows.record import Refusal

MOST_COMMITS = 5000
# A comparison lists no more, and doesn't say whether there are more.
_MOST_FILES_LISTED = 300


@dataclass(frozen=True)
class Difference:
    merge_base: str
    # A renamed file is here under both names. None if there are too many to list.
    paths: list[str] | None


def resolve(repo: Repo, ref: str) -> str | None:
    try:
        commit: str = repo.call("GET", f"/commits/{quote(ref, safe='')}?per_page=1")["sha"]
    except GithubException as error:
        if error.status in (404, 422):
            return None
        raise
    return commit


def subject(repo: Repo, commit: str) -> str:
    try:
        message: str = repo.call("GET", f"/git/commits/{commit}")["message"]
    except NotFound:
        return ""
    return message.partition("\n")[0]


def difference(repo: Repo, base: str, head: str) -> Difference | None:
    """None if the two have no ancestor in common."""
    try:
        found = repo.call("GET", f"/compare/{base}...{head}?per_page=1")
    except NotFound:
        return None
    files = found.get("files")
    paths = [each[name] for each in files or () for name in ("filename", "previous_filename") if name in each]
    is_whole = files is not None and len(files) < _MOST_FILES_LISTED
    return Difference(found["merge_base_commit"]["sha"], paths if is_whole else None)


def merge_base(repo: Repo, first: str, second: str) -> str | None:
    return found.merge_base if (found := difference(repo, first, second)) else None


def is_ancestor(repo: Repo, older: str, newer: str) -> bool:
    return merge_base(repo, older, newer) == older


def line(repo: Repo, oldest: str, newest: str) -> list[str] | None:
    """Along first parents, so a merged branch counts as its merge. None unless the one is the other's ancestor."""
    if (parents := _parents_between(repo, oldest, newest)) is None:
        return None
    descendants, chain = _descendants(parents, oldest), []
    while newest in descendants:
        chain.append(newest)
        newest = parents[newest][0]
    return [oldest, *reversed(chain)]


def _parents_between(repo: Repo, oldest: str, newest: str) -> dict[str, list[str]] | None:
    parents: dict[str, list[str]] = {}
    for page in count(1):
        try:
            found = repo.call("GET", f"/compare/{oldest}...{newest}?per_page={PAGE}&page={page}")
        except NotFound:
            return None
        if found["merge_base_commit"]["sha"] != oldest:
            return None
        if found["total_commits"] > MOST_COMMITS:
            raise Refusal(failures.too_many_commits(oldest, newest, MOST_COMMITS))
        parents |= {each["sha"]: [parent["sha"] for parent in each["parents"]] for each in found["commits"]}
        if page * PAGE >= found["total_commits"]:
            break
    return parents


def _descendants(parents: dict[str, list[str]], ancestor: str) -> set[str]:
    children = defaultdict(list)
    for commit, its in parents.items():
        for parent in its:
            children[parent].append(commit)
    found, waiting = set[str](), [ancestor]
    while waiting:
        new = set(children[waiting.pop()]) - found
        found |= new
        waiting += new
    return found
