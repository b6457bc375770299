"""The stand-in as people use it: their comments and pushes, and the webhooks that those set off."""

import hashlib
import hmac
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import requests

from liger_perf_bot.stand_in.world import shapes
from liger_perf_bot.stand_in.world.git import DEFAULT_BRANCH, Files, GitRepository
from liger_perf_bot.stand_in.world.runs import Actions
from liger_perf_bot.stand_in.world.state import MAINTAINER, CheckRun, Comment, Json, PullRequest, Records, User, ids


@dataclass(frozen=True)
class Webhook:
    guid: str
    body: bytes
    event: str = "issue_comment"
    action: str | None = None


@dataclass(frozen=True)
class Delivered:
    webhook: Webhook
    # 0 if nobody answered.
    status: int
    id: int = field(default_factory=lambda: next(ids))
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


class StandIn(Records):
    def __init__(self, git: GitRepository, url: str, webhook_url: str) -> None:
        super().__init__(git, url)
        self.webhook_url = webhook_url
        self.webhooks: list[Webhook] = []
        self.deliveries: list[Delivered] = []
        # Takes each new webhook. Replace it to hold them back, or to send them twice.
        self.courier: Callable[[Webhook], object] = self.deliver
        self.actions = Actions(self)

    def add_comment(self, issue: int, author: User, body: str) -> Comment:
        self.roles.setdefault(author.login, author.role)
        comment = Comment(issue, author, body)
        self.comments[comment.id] = comment
        self.courier(self.webhook("created", comment))
        return comment

    def edit_comment(self, comment: Comment, body: str) -> None:
        comment.earlier_bodies.append(comment.body)
        comment.body = body
        self.courier(self.webhook("edited", comment))

    def contribute(self, files: Files, author: User, in_fork: bool, draft: bool = False) -> PullRequest:
        self.roles.setdefault(author.login, author.role)
        number, head = next(self.numbers), self.git.head()
        assert head is not None
        branch = f"{author.login}/change-{number}"
        self.git.set_branch(branch, head, previous=None)
        self.git.push(files, branch=branch)
        diff = self.git.diff(DEFAULT_BRANCH, branch)
        pull = PullRequest(number, "A change", "", draft, DEFAULT_BRANCH, branch, list(files), diff, author, in_fork)
        self.contributions[number] = pull
        self.announce_pull(pull, "opened", author)
        return pull

    def push(self, files: Files, branch: str, message: str, by: User) -> str:
        commit = self.git.push(files, message, branch)
        changes = {"id": commit, "added": [], "removed": [], "modified": list(files)}
        self.announce("push", shapes.event(self, by, ref=f"refs/heads/{branch}", after=commit, commits=[changes]))
        for pull in self.contributions.values():
            if pull.branch == branch and pull.is_open:
                self.announce_pull(pull, "synchronize", by)
        return commit

    def delete_issue(self, number: int) -> None:
        self.deleted_issues.add(number)
        for comment in [each for each in self.comments.values() if each.issue == number]:
            del self.comments[comment.id]
        self.announce("issues", shapes.event(self, MAINTAINER, action="deleted", issue={"number": number}))

    def rerun(self, run: CheckRun, by: User = MAINTAINER) -> None:
        self.announce("check_run", shapes.event(self, by, action="rerequested", check_run=shapes.check_run(self, run)))

    def announce_pull(self, pull: PullRequest, action: str, by: User) -> None:
        changed = shapes.pull_request(self, pull) | {"updated_at": shapes.timestamp()}
        self.announce("pull_request", shapes.event(self, by, action=action, number=pull.number, pull_request=changed))

    def announce(self, event: str, payload: Json) -> None:
        # An App gets these without subscribing.
        if event in (*self.events, "check_run", "check_suite", "installation"):
            self.courier(self._webhook(event, payload))

    def webhook(self, action: str, comment: Comment) -> Webhook:
        return self._webhook("issue_comment", shapes.comment_event(self, action, comment))

    def _webhook(self, event: str, payload: Json) -> Webhook:
        webhook = Webhook(str(uuid.uuid4()), json.dumps(payload).encode(), event, payload.get("action"))
        self.webhooks.append(webhook)
        return webhook

    def headers(self, webhook: Webhook, secret: str | None = None) -> dict[str, str]:
        signature = hmac.new((secret or self.webhook_secret).encode(), webhook.body, hashlib.sha256).hexdigest()
        return {
            "Content-Type": "application/json",
            "X-GitHub-Event": webhook.event,
            "X-GitHub-Delivery": webhook.guid,
            "X-Hub-Signature-256": f"sha256={signature}",
        }

    def deliver(self, webhook: Webhook, secret: str | None = None) -> requests.Response | None:
        """Like GitHub, it doesn't try again if nobody answers."""
        try:
            reply = requests.post(self.webhook_url, webhook.body, headers=self.headers(webhook, secret), timeout=10)
        except requests.RequestException:
            reply = None
        # One with another secret wasn't GitHub's.
        if secret is None:
            self.deliveries.append(Delivered(webhook, 0 if reply is None else reply.status_code))
        return reply
