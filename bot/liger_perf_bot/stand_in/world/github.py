"""The stand-in as people use it: their comments and pushes, and the webhooks that those set off."""

import hashlib
import hmac
import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import requests

from liger_perf_bot.stand_in.world import shapes
from liger_perf_bot.stand_in.world.git import Files, GitRepository
from liger_perf_bot.stand_in.world.runs import Actions
from liger_perf_bot.stand_in.world.state import (
    MAINTAINER,
    CheckRun,
    Comment,
    Json,
    PullRequest,
    Records,
    Review,
    User,
    ids,
)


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
        diff = self.git.diff(base := self.git.default_branch, branch)
        pull = PullRequest(number, "A change", "", draft, base, branch, list(files), diff, author, in_fork)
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

    def add_review(self, pull: PullRequest, author: User, body: str, state: str, inline: Sequence[str] = ()) -> Review:
        """Inline comments go on the pull request's first file."""
        self.roles.setdefault(author.login, author.role)
        # Reviews are numbered apart from comments.
        text, *others = (Comment(pull.number, author, each, next(ids) - 2**31) for each in (body, *inline))
        review = self.reviews[text.id] = Review(pull, state, text, [(pull.changed_files[0], each) for each in others])
        about = shapes.event(self, author, pull_request=shapes.pull_request(self, pull))
        self.announce("pull_request_review", about | {"action": "submitted", "review": shapes.review(self, review)})
        for each in review.inline:
            said = {"action": "created", "comment": shapes.inline_comment(self, review, *each)}
            self.announce("pull_request_review_comment", about | said)
        return review

    def enqueue(self, pull: PullRequest) -> str:
        """In a merge queue. Returns the group's commit."""
        base, head = self.git.head(), self.git.head(pull.branch)
        assert base and head
        commit = self.git.commit(self.git.describe(head)[0], [base, head], "Merge")
        ref = f"refs/heads/gh-readonly-queue/{pull.base}/pr-{pull.number}-{base}"
        group = {"head_sha": commit, "head_ref": ref, "base_sha": base}
        self.announce("merge_group", shapes.event(self, MAINTAINER, action="checks_requested", merge_group=group))
        return commit

    def rename(self, name: str) -> None:
        """The repository, under the same owner."""
        self.former_names.append(self.name)
        self.name = f"{shapes.OWNER.login}/{name}"
        self.announce("repository", shapes.event(self, MAINTAINER, action="renamed"))

    def rename_default_branch(self, name: str) -> None:
        for pull in (*self.contributions.values(), *self.pull_requests):
            pull.base = name if pull.base == self.git.default_branch else pull.base
        self.git.rename_default_branch(name)
        self.announce("repository", shapes.event(self, MAINTAINER, action="edited"))

    def delete_issue(self, number: int) -> None:
        self.deleted_issues.add(number)
        for comment in [each for each in self.comments.values() if each.issue == number]:
            del self.comments[comment.id]
        self.announce("issues", shapes.event(self, MAINTAINER, action="deleted", issue={"number": number}))

    def rerun(self, run: CheckRun, by: User = MAINTAINER) -> None:
        self.announce("check_run", shapes.event(self, by, action="rerequested", check_run=shapes.check_run(self, run)))

    def retarget(self, pull: PullRequest, base: str, by: User) -> None:
        former = {"ref": {"from": pull.base}, "sha": {"from": self.git.head(pull.base)}}
        pull.base = base
        self.announce_pull(pull, "edited", by, changes={"base": former})

    def announce_pull(self, pull: PullRequest, action: str, by: User, **more: Json) -> None:
        changed = shapes.pull_request(self, pull) | {"updated_at": shapes.timestamp()}
        self.announce(
            "pull_request", shapes.event(self, by, action=action, number=pull.number, pull_request=changed) | more
        )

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
