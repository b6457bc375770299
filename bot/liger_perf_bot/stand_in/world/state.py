"""What the stand-in remembers: one repository, with its people, issues, pull requests and check runs."""

import itertools
import re
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from liger_perf_bot.stand_in.world.git import GitRepository

APP_ID = 1
INSTALLATION = 1
REPOSITORY = "stand-in/Liger-Kernel"
REPOSITORY_ID = 1
# As on an Enterprise Server.
API = "/api/v3"

Json = dict[str, Any]

_MARKER = re.compile(r"\s*<!-- liger-perf:\w+ -->")
# Past 32 bits, as GitHub's are.
ids = itertools.count(2**32)


@dataclass(frozen=True)
class User:
    login: str
    role: str
    type: str = "User"


MAINTAINER = User("maintainer", "maintain")
READER = User("reader", "read")
OTHER_BOT = User("other[bot]", "write", "Bot")
APP = User("liger-perf[bot]", "none", "Bot")


@dataclass
class Comment:
    issue: int
    author: User
    body: str
    id: int = field(default_factory=lambda: next(ids))
    created_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    earlier_bodies: list[str] = field(default_factory=list)
    # By who reacted and with what, the reaction's id.
    reactions: dict[tuple[User, str], int] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The body without its hidden marker."""
        return _MARKER.sub("", self.body)

    def react(self, content: str, by: User = MAINTAINER) -> int:
        return self.reactions.setdefault((by, content), next(ids))


@dataclass
class PullRequest:
    number: int
    title: str
    body: str
    draft: bool
    base: str
    # A fork's branch is kept in the one repository, under this name too.
    branch: str
    changed_files: list[str]
    diff: str
    author: User = APP
    in_fork: bool = False
    is_open: bool = True
    created_at: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass
class Review:
    pull: PullRequest
    state: str
    text: Comment
    # Each with its file's path.
    inline: list[tuple[str, Comment]]


@dataclass
class Issue:
    """One that the App opened."""

    number: int
    title: str
    body: str
    state: str = "open"
    state_reason: str | None = None

    @property
    def text(self) -> str:
        return _MARKER.sub("", self.body)

    def close(self, reason: str = "completed") -> None:
        self.state, self.state_reason = "closed", reason


@dataclass
class CheckRun:
    name: str
    head_sha: str
    external_id: str
    status: str = "queued"
    conclusion: str | None = None
    title: str | None = None
    summary: str | None = None
    details_url: str | None = None
    id: int = field(default_factory=lambda: next(ids))


@dataclass
class Fault:
    method: str
    path: str
    status: int
    times: int = 1
    after_effect: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)
    message: str = "A switched-on failure"


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    status: int
    at: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Exchange:
    """A call in full."""

    call: Call
    query: str
    request: bytes
    reply: bytes
    reply_headers: Mapping[str, str]
    is_fault: bool


@cache
def key_for(purpose: str) -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


class Records:
    def __init__(self, git: GitRepository, url: str) -> None:
        self.git = git
        self.url = url
        self.webhook_secret = secrets.token_hex(16)
        self.app_key = key_for("app")
        writes = ("actions", "checks", "contents", "issues", "pull_requests")
        self.permissions = dict.fromkeys(writes, "write") | {"merge_queues": "read", "metadata": "read"}
        self.events = ["issue_comment", "issues", "merge_group", "pull_request", "push", "repository"]
        self.events += ["pull_request_review", "pull_request_review_comment"]
        self.name = REPOSITORY
        self.former_names: list[str] = []
        self.reviews: dict[int, Review] = {}
        self.private = False
        self.is_suspended = False
        self.locked_issues: set[int] = set()
        self.deleted_issues: set[int] = set()
        self.tokens: set[str] = set()
        self.token_seconds = 3600.0
        self.roles = {user.login: user.role for user in (MAINTAINER, READER, OTHER_BOT)}
        self.numbers = itertools.count(1)
        self.comments: dict[int, Comment] = {}
        self.deleted_comments: list[Comment] = []
        # The App's, and people's by number.
        self.pull_requests: list[PullRequest] = []
        self.contributions: dict[int, PullRequest] = {}
        self.issues: list[Issue] = []
        self.check_runs: list[CheckRun] = []
        self.faults: list[Fault] = []
        # Asked about each call before it takes effect. It may wait, and may choose a fault.
        self.intercept: Callable[[str, str], Fault | None] | None = None
        self.calls: list[Call] = []
        self.observers: list[Callable[[Exchange], None]] = []

    @property
    def app_pem(self) -> str:
        return self.app_key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode()

    def fail(
        self,
        method: str,
        path: str,
        status: int = 502,
        *,
        times: int = 1,
        after_effect: bool = False,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Fails the next calls whose path matches this regular expression, before or after they take effect."""
        self.faults.append(Fault(method, path, status, times, after_effect, headers or {}))

    def pull(self, number: int) -> PullRequest | None:
        return next(
            (each for each in (*self.contributions.values(), *self.pull_requests) if each.number == number), None
        )

    def page(self, path: str) -> str:
        return f"{self.url}/{self.name}{path}"

    def api(self, path: str) -> str:
        return f"{self.url}{API}/repos/{self.name}{path}"
