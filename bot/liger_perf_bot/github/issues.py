"""The issues that the App opens."""

from collections.abc import Mapping
from datetime import UTC, datetime
from enum import Enum, auto
from itertools import count
from urllib.parse import urlencode

from github import GithubException

from liger_perf_bot.github.repo import PAGE, Posted, Repo


class Fate(Enum):
    OPEN = auto()
    DONE = auto()
    # Closed as not planned, or as a duplicate.
    DISMISSED = auto()
    DELETED = auto()


def create(repo: Repo, title: str, body: str) -> Posted:
    issue = repo.call("POST", "/issues", {"title": title, "body": body})
    return Posted(issue["number"], issue["html_url"])


def update(repo: Repo, number: int, fields: Mapping[str, object]) -> None:
    repo.call("PATCH", f"/issues/{number}", fields)


def find(repo: Repo, marker: str, since: float) -> Posted | None:
    """A quotation carries the marker too, so the author must be the App."""
    moment = datetime.fromtimestamp(max(since, 0), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    for page in count(1):
        query = urlencode({"state": "all", "since": moment, "per_page": PAGE, "page": page})
        listed = repo.call("GET", f"/issues?{query}")
        for issue in listed:
            if marker in (issue.get("body") or "") and (issue["user"] or {}).get("login") == repo.own_login():
                return Posted(issue["number"], issue["html_url"])
        if len(listed) < PAGE:
            break
    return None


def fate(repo: Repo, number: int) -> Fate:
    try:
        issue = repo.call("GET", f"/issues/{number}")
    except GithubException as error:
        if error.status in (404, 410):
            return Fate.DELETED
        raise
    if issue["state"] == "open":
        return Fate.OPEN
    return Fate.DONE if issue.get("state_reason") in (None, "completed") else Fate.DISMISSED
