"""The calls that the bot makes on one repository."""

import base64
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Any
from urllib.parse import quote

import requests
from github import GithubException, InputGitTreeElement
from github import UnknownObjectException as NotFound
from github.GithubObject import NotSet
from github.Repository import Repository

from liger_perf_bot.github.errors import Later

PAGE = 100
_EXECUTABLE = "100755"


@dataclass(frozen=True)
class Reaction:
    id: int
    content: str
    login: str


@dataclass(frozen=True)
class Reactions:
    """People's, without bots'."""

    found: list[Reaction]
    etag: str | None
    # The calls that cost quota. A list that still has its ETag costs none, and comes back empty.
    cost: int


@dataclass(frozen=True)
class Posted:
    id: int
    url: str


@dataclass(frozen=True)
class Head:
    """A pull request's."""

    branch: str
    commit: str
    in_fork: bool
    is_open: bool
    is_draft: bool
    base_branch: str


@dataclass(frozen=True)
class Repo:
    _api: Repository
    _name: str
    own_login: Callable[[], str]

    def role(self, login: str) -> str:
        # The reply's `permission` shows maintain as write and triage as read.
        try:
            return self.call("GET", f"/collaborators/{quote(login)}/permission").get("role_name") or "none"
        except NotFound:
            return "none"

    def id_and_privacy(self) -> tuple[int, bool]:
        """An internal repository counts as private."""
        found = self.call("GET", "")
        return found["id"], found["private"] or found.get("visibility", "public") != "public"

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

    def delete_comment(self, issue: int, comment: int) -> None:
        with suppress(NotFound):
            self._api.get_issue(issue).get_comment(comment).delete()

    def own_comments(self, issue: int, marker: str, since: float) -> list[Posted]:
        """A quotation carries the marker too, so the author must be the App."""
        comments = self._api.get_issue(issue).get_comments(since=datetime.fromtimestamp(max(since, 0), UTC))
        marked = [comment for comment in comments if marker in (comment.body or "") and comment.user]
        return [Posted(each.id, each.html_url) for each in marked if each.user.login == self.own_login()]

    def reactions(self, comment: int, etag: str | None) -> Reactions | None:
        """None if the comment has been deleted."""
        found: list[Reaction] = []
        for page in count(1):
            try:
                headers, items = self._api.requester.requestJsonAndCheck(
                    "GET",
                    f"{self._api.url}/issues/comments/{comment}/reactions",
                    {"per_page": PAGE, "page": page},
                    {"If-None-Match": etag} if etag and page == 1 else {},
                )
            except NotFound:
                return None
            if items is None:
                return Reactions([], etag, 0)
            by_people = [
                item for item in items if item["user"] and not is_bot(item["user"]["login"], item["user"]["type"])
            ]
            found += [Reaction(item["id"], item["content"], item["user"]["login"]) for item in by_people]
            if len(items) < PAGE:
                break
        # The first page's ETag says nothing of the others.
        return Reactions(found, headers.get("etag") if page == 1 else None, page)

    def head(self, branch: str) -> str | None:
        try:
            commit: str = self.call("GET", f"/git/ref/heads/{quote(branch)}")["object"]["sha"]
        except NotFound:
            return None
        return commit

    def pull_request_head(self, number: int) -> Head:
        pull = self.call("GET", f"/pulls/{number}")
        head = pull["head"]
        # A deleted fork has no repository.
        in_fork = (head["repo"] or {}).get("id") != pull["base"]["repo"]["id"]
        branch, is_open = head["label" if in_fork else "ref"], pull["state"] == "open"
        return Head(branch, head["sha"], in_fork, is_open, bool(pull.get("draft")), pull["base"]["ref"])

    def file(self, path: str, commit: str | None = None) -> bytes | None:
        """From the default branch, if no commit is given."""
        content = self._contents(path, commit)
        if not isinstance(content, dict) or content["type"] != "file":
            return None
        # Above 1 MB the reply leaves the content out.
        blob = content if content["encoding"] == "base64" else self.call("GET", f"/git/blobs/{content['sha']}")
        return base64.b64decode(blob["content"])

    def files_in(self, folder: str) -> list[str]:
        """Their paths, on the default branch."""
        listing = self._contents(folder, None)
        return [entry["path"] for entry in listing if entry["type"] == "file"] if isinstance(listing, list) else []

    def tarball(self, commit: str) -> Iterator[bytes]:
        # The link carries its own short-lived authorization.
        with requests.get(self._api.get_archive_link("tarball", commit), stream=True, timeout=60) as reply:
            reply.raise_for_status()
            yield from reply.iter_content(2**20)

    def commit(
        self, parent: str | None, files: Mapping[str, bytes | None], message: str, keeps_modes: bool = False
    ) -> str:
        """None deletes a file. With no author or committer, GitHub signs the commit as the App."""
        entries, parents = [], [self._api.get_git_commit(parent)] if parent else []
        executables = self._executables(parents[0].tree.sha, files) if parents and keeps_modes else set()
        for path, content in files.items():
            blob = None if content is None else self._api.create_git_blob(base64.b64encode(content).decode(), "base64")
            mode = _EXECUTABLE if path in executables else "100644"
            entries.append(InputGitTreeElement(path, mode, "blob", sha=blob.sha if blob else None))
        tree = self._api.create_git_tree(entries, parents[0].tree if parents else NotSet)
        return self._api.create_git_commit(message, tree, parents).sha

    def move_branch(self, branch: str, commit: str, previous: str | None) -> None:
        """Creates it if there is no `previous`, and never drops a commit."""
        try:
            if previous is None:
                self._api.create_git_ref(f"refs/heads/{branch}", commit)
            else:
                # A lazy GitRef would send its edit to `/git/ref/`, which only takes a GET.
                self.call("PATCH", f"/git/refs/heads/{quote(branch)}", {"sha": commit, "force": False})
        except GithubException as error:
            if error.status == 422 and self.head(branch) != previous:
                raise Later("another push came first") from error
            raise

    def find_pull_request(self, branch: str) -> Posted | None:
        owner = self._name.partition("/")[0]
        pulls = self._api.get_pulls(state="all", head=f"{owner}:{branch}")
        return next((Posted(pull.number, pull.html_url) for pull in pulls), None)

    def open_pull_request(self, base: str, branch: str, title: str, body: str, draft: bool) -> Posted:
        try:
            pull = self._api.create_pull(base, branch, title=title, body=body, draft=draft)
        except GithubException as error:
            # GitHub allows one for a branch, so a call that was thought lost may have come first.
            if error.status == 422 and (opened := self.find_pull_request(branch)):
                return opened
            raise
        return Posted(pull.number, pull.html_url)

    def pull_request_text(self, number: int) -> tuple[str, str]:
        """Its title and its body."""
        pull = self.call("GET", f"/pulls/{number}")
        return pull["title"], pull["body"] or ""

    def edit_pull_request(self, number: int, title: str, body: str) -> Posted:
        return Posted(number, self.call("PATCH", f"/pulls/{number}", {"title": title, "body": body})["html_url"])

    def dispatch(self, workflow: str, branch: str, inputs: Mapping[str, str]) -> Posted | None:
        """None where GitHub doesn't say which run it started."""
        path, fields = f"/actions/workflows/{workflow}/dispatches", {"ref": branch, "inputs": inputs}
        try:
            run = self.call("POST", path, {**fields, "return_run_details": True})
        except GithubException as error:
            # Older Enterprise Servers don't know the field.
            if error.status not in (400, 422) or "return_run_details" not in str(error.data):
                raise
            run = self.call("POST", path, fields)
        return Posted(run["workflow_run_id"], run["html_url"]) if run else None

    def find_run(self, workflow: str, title: str) -> Posted | None:
        """The first that the App dispatched under this title, among the latest."""
        query = f"event=workflow_dispatch&per_page={PAGE}"
        runs = self.call("GET", f"/actions/workflows/{workflow}/runs?{query}")["workflow_runs"]
        titled = [run for run in runs if run["display_title"] == title and run["actor"]["login"] == self.own_login()]
        return min((Posted(run["id"], run["html_url"]) for run in titled), key=lambda run: run.id, default=None)

    def run_conclusion(self, run: int) -> str | None:
        try:
            conclusion: str | None = self.call("GET", f"/actions/runs/{run}")["conclusion"]
        except NotFound:
            return "deleted"
        return conclusion

    def cancel_run(self, run: int) -> None:
        try:
            self.call("POST", f"/actions/runs/{run}/cancel")
        except GithubException as error:
            if error.status not in (404, 409):  # It has ended already.
                raise

    def _executables(self, tree: str, paths: Collection[str], prefix: str = "") -> set[str]:
        """Folder by folder, since a whole tree's listing may be cut short."""
        found = set()
        for entry in self.call("GET", f"/git/trees/{tree}")["tree"]:
            path = prefix + entry["path"]
            if entry["type"] == "tree" and any(each.startswith(f"{path}/") for each in paths):
                found |= self._executables(entry["sha"], paths, f"{path}/")
            elif entry["mode"] == _EXECUTABLE:
                found.add(path)
        return found

    def _contents(self, path: str, commit: str | None) -> Any:
        try:
            return self.call("GET", f"/contents/{quote(path)}{f'?ref={commit}' if commit else ''}")
        except NotFound:
            return None

    def call(self, method: str, path: str, fields: Mapping[str, object] | None = None) -> Any:
        try:
            return self._api.requester.requestJsonAndCheck(method, self._api.url + path, input=fields)[1]
        except GithubException as error:
            # PyGithub goes by the words, and GitHub also says "is not a user" and "No common ancestor".
            if error.status == 404:
                raise NotFound(error.status, error.data, error.headers) from error
            raise


def is_bot(login: str, kind: str) -> bool:
    return kind == "Bot" or login.endswith("[bot]")
