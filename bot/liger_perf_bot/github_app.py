"""Every call that the bot makes to GitHub."""

import base64
import json
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count

import requests
from github import Auth, Github, GithubException, InputGitTreeElement, RateLimitExceededException
from github import UnknownObjectException as NotFound
from github.GithubObject import NotSet
from github.Repository import Repository
from urllib3 import Retry

from liger_perf_bot.settings import Settings
from liger_perf_workflows.record import Refusal

GITHUB_ERRORS = (GithubException, requests.RequestException)

_PAGE = 100
# PyGithub's default resends a POST that may have taken effect, and sleeps through a rate limit.
_READS_ONLY = Retry(
    total=2,
    allowed_methods=["GET"],
    status_forcelist=[500, 502, 503, 504],
    backoff_factor=0.2,
    respect_retry_after_header=False,
    raise_on_status=False,
)


@dataclass(frozen=True)
class Reaction:
    id: int
    content: str
    login: str


@dataclass(frozen=True)
class Posted:
    id: int
    url: str


class GitHubApp:
    def __init__(self, settings: Settings) -> None:
        self._url = settings.github_url.rstrip("/")
        try:
            self._auth = Auth.AppAuth(settings.app_id, settings.private_key_file.read_text())
            self._auth.create_jwt()
        except Exception as error:
            raise Refusal(f"{settings.private_key_file} can't be read as an App's private key (PEM).") from error
        # A PyGithub client isn't thread-safe.
        self._local = threading.local()

    def repository(self, installation: int, name: str) -> "Repo":
        clients: dict[int, Github] = vars(self._local).setdefault("clients", {})
        if installation not in clients:
            clients[installation] = Github(
                auth=self._auth.get_installation_auth(installation),
                base_url=self._url,
                per_page=_PAGE,
                retry=_READS_ONLY,
                seconds_between_requests=None,
                seconds_between_writes=None,
                lazy=True,
            )
        return Repo(clients[installation].get_repo(name), name)


@dataclass(frozen=True)
class Repo:
    _api: Repository
    _name: str

    def role(self, login: str) -> str:
        # The reply's `permission` shows maintain as write and triage as read.
        try:
            return self._api.get_collaborator_role_name(login) or "none"
        except NotFound:
            return "none"

    def react(self, issue: int, comment: int, content: str) -> None:
        self._api.get_issue(issue).get_comment(comment).create_reaction(content)

    def post_comment(self, issue: int, body: str) -> Posted:
        comment = self._api.get_issue(issue).create_comment(body)
        return Posted(comment.id, comment.html_url)

    def edit_comment(self, issue: int, comment: int, body: str) -> bool:
        """False if someone has deleted it."""
        try:
            self._api.get_issue(issue).get_comment(comment).edit(body)
        except NotFound:
            return False
        return True

    def find_comment(self, issue: int, marker: str, since: float) -> Posted | None:
        for comment in self._api.get_issue(issue).get_comments(since=datetime.fromtimestamp(since, UTC)):
            if marker in comment.body and comment.user.type == "Bot":
                return Posted(comment.id, comment.html_url)
        return None

    def reactions(self, comment: int, etag: str | None) -> tuple[list[Reaction], str | None]:
        """People's reactions, or none if the list is still the one with that ETag, which costs no quota."""
        url, requester = f"{self._api.url}/issues/comments/{comment}/reactions", self._api.requester
        found: list[Reaction] = []
        for page in count(1):
            condition = {"If-None-Match": etag} if etag and page == 1 else {}
            headers, items = requester.requestJsonAndCheck("GET", url, {"per_page": _PAGE, "page": page}, condition)
            if items is None:
                return [], etag
            by_people = [item for item in items if item["user"] and not _is_bot(item["user"])]
            found += [Reaction(item["id"], item["content"], item["user"]["login"]) for item in by_people]
            if len(items) < _PAGE:
                break
        # The first page's ETag says nothing of the others.
        return found, headers.get("etag") if page == 1 else None

    def head(self, branch: str) -> str | None:
        try:
            return self._api.get_git_ref(f"heads/{branch}").object.sha
        except NotFound:
            return None

    def file(self, path: str, commit: str) -> bytes | None:
        try:
            content = self._api.get_contents(path, ref=commit)
        except NotFound:
            return None
        if isinstance(content, list) or content.type != "file":
            return None
        # Above 1 MB the reply leaves the content out.
        encoded = content.content if content.encoding == "base64" else self._api.get_git_blob(content.sha).content
        return base64.b64decode(encoded)

    def tarball(self, commit: str) -> Iterator[bytes]:
        # The link carries its own short-lived authorization.
        with requests.get(self._api.get_archive_link("tarball", commit), stream=True, timeout=60) as reply:
            reply.raise_for_status()
            yield from reply.iter_content(2**20)

    def commit(self, parent: str | None, files: Mapping[str, bytes], message: str) -> str:
        """With no author or committer, GitHub signs the commit as the App."""
        entries = []
        for path, content in files.items():
            blob = self._api.create_git_blob(base64.b64encode(content).decode(), "base64")
            entries.append(InputGitTreeElement(path, "100644", "blob", sha=blob.sha))
        parents = [self._api.get_git_commit(parent)] if parent else []
        tree = self._api.create_git_tree(entries, parents[0].tree if parents else NotSet)
        return self._api.create_git_commit(message, tree, parents).sha

    def create_branch(self, branch: str, commit: str) -> None:
        self._api.create_git_ref(f"refs/heads/{branch}", commit)

    def advance_branch(self, branch: str, commit: str) -> None:
        # A lazy GitRef would send its edit to `/git/ref/`, which only takes a GET.
        url = f"{self._api.url}/git/refs/heads/{branch}"
        self._api.requester.requestJsonAndCheck("PATCH", url, input={"sha": commit, "force": False})

    def find_pull_request(self, branch: str) -> Posted | None:
        owner = self._name.partition("/")[0]
        pulls = self._api.get_pulls(state="all", head=f"{owner}:{branch}")
        return next((Posted(pull.number, pull.html_url) for pull in pulls), None)

    def open_pull_request(self, base: str, branch: str, title: str, body: str, draft: bool) -> Posted:
        pull = self._api.create_pull(base, branch, title=title, body=body, draft=draft)
        return Posted(pull.number, pull.html_url)


def _is_bot(user: Mapping[str, str]) -> bool:
    return user["type"] == "Bot" or user["login"].endswith("[bot]")


def rate_limit_wait(error: Exception) -> float | None:
    """The seconds that GitHub asks for, if this is a rate limit."""
    if not isinstance(error, GithubException) or error.status not in (403, 429):
        return None
    headers = error.headers or {}
    if "retry-after" in headers:
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and "x-ratelimit-reset" in headers:
        return max(float(headers["x-ratelimit-reset"]) - time.time(), 1)
    return 60 if error.status == 429 or isinstance(error, RateLimitExceededException) else None


def is_lasting(error: Exception) -> bool:
    """Whether the same call would be refused again."""
    refused = isinstance(error, GithubException) and 400 <= error.status < 500 and error.status not in (401, 408, 409)
    return refused and rate_limit_wait(error) is None


def describe(error: Exception) -> str:
    # A connection error's text holds its URL, which may carry a token.
    if not isinstance(error, GithubException):
        return type(error).__name__
    data = error.data if isinstance(error.data, dict) else {}
    reasons = f" {json.dumps(data['errors'])}" if data.get("errors") else ""
    return f"HTTP {error.status}, {data.get('message', 'no message')}{reasons}"[:500]
