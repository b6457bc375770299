"""What the stand-in remembers: one repository, with its people, comments, reactions and pull requests."""

import hashlib
import hmac
import itertools
import json
import re
import secrets
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import requests
from cryptography.hazmat.primitives.asymmetric import rsa

from liger_perf_bot.stand_in.git import DEFAULT_BRANCH, GitRepository

APP_ID = 1
INSTALLATION = 1
REPOSITORY = "stand-in/Liger-Kernel"

Json = dict[str, Any]

_MARKER = re.compile(r"\s*<!-- liger-perf:\w+ -->")
_ids = itertools.count(1000)


@dataclass(frozen=True)
class User:
    login: str
    role: str
    type: str = "User"

    def as_json(self) -> Json:
        return {"login": self.login, "type": self.type}


MAINTAINER = User("maintainer", "maintain")
READER = User("reader", "read")
OTHER_BOT = User("other[bot]", "write", "Bot")
APP = User("liger-perf[bot]", "none", "Bot")


@dataclass
class Comment:
    issue: int
    author: User
    body: str
    id: int = field(default_factory=lambda: next(_ids))
    created_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    earlier_bodies: list[str] = field(default_factory=list)
    # By who reacted and with what, the reaction's id.
    reactions: dict[tuple[User, str], int] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The body without its hidden marker."""
        return _MARKER.sub("", self.body)

    def react(self, content: str, by: User = MAINTAINER) -> int:
        return self.reactions.setdefault((by, content), next(_ids))


@dataclass(frozen=True)
class PullRequest:
    number: int
    title: str
    body: str
    draft: bool
    base: str
    branch: str
    changed_files: list[str]
    diff: str
    created_at: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass
class Fault:
    method: str
    path: str
    status: int
    times: int
    after_effect: bool
    headers: Mapping[str, str]


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    status: int


@dataclass(frozen=True)
class Webhook:
    guid: str
    body: bytes


class StandIn:
    def __init__(self, git: GitRepository, url: str, webhook_url: str) -> None:
        self.git = git
        self.url = url
        self.webhook_url = webhook_url
        self.webhook_secret = secrets.token_hex(16)
        self.app_key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        self.tokens: set[str] = set()
        self.roles = {user.login: user.role for user in (MAINTAINER, READER, OTHER_BOT)}
        self.numbers = itertools.count(1)
        self.comments: dict[int, Comment] = {}
        self.pull_requests: list[PullRequest] = []
        self.webhooks: list[Webhook] = []
        self.faults: list[Fault] = []
        self.calls: list[Call] = []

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

    def add_comment(self, issue: int, author: User, body: str) -> Comment:
        self.roles.setdefault(author.login, author.role)
        comment = Comment(issue, author, body)
        self.comments[comment.id] = comment
        self.deliver(self.webhook("created", comment))
        return comment

    def edit_comment(self, comment: Comment, body: str) -> None:
        comment.earlier_bodies.append(comment.body)
        comment.body = body
        self.deliver(self.webhook("edited", comment))

    def webhook(self, action: str, comment: Comment) -> Webhook:
        payload = {
            "action": action,
            "installation": {"id": INSTALLATION},
            "repository": {"full_name": REPOSITORY, "html_url": self.page(""), "default_branch": DEFAULT_BRANCH},
            "issue": {"number": comment.issue},
            "comment": self.comment_json(comment),
            "sender": comment.author.as_json(),
        }
        webhook = Webhook(str(uuid.uuid4()), json.dumps(payload).encode())
        self.webhooks.append(webhook)
        return webhook

    def deliver(self, webhook: Webhook, secret: str | None = None) -> requests.Response | None:
        """Like GitHub, it doesn't try again if nobody answers."""
        signature = hmac.new((secret or self.webhook_secret).encode(), webhook.body, hashlib.sha256).hexdigest()
        headers = {
            "Content-Type": "application/json",
            "X-GitHub-Event": "issue_comment",
            "X-GitHub-Delivery": webhook.guid,
            "X-Hub-Signature-256": f"sha256={signature}",
        }
        try:
            return requests.post(self.webhook_url, data=webhook.body, headers=headers, timeout=10)
        except requests.RequestException:
            return None

    def page(self, path: str) -> str:
        return f"{self.url}/{REPOSITORY}{path}"

    def api(self, path: str) -> str:
        return f"{self.url}/repos/{REPOSITORY}{path}"

    def comment_json(self, comment: Comment) -> Json:
        return {
            "id": comment.id,
            "url": self.api(f"/issues/comments/{comment.id}"),
            "html_url": self.page(f"/issues/{comment.issue}#issuecomment-{comment.id}"),
            "body": comment.body,
            "user": comment.author.as_json(),
            "created_at": timestamp(comment.created_at),
        }


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
