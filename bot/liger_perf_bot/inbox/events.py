"""The parts of GitHub's webhooks that the bot reads. Each model also reads its own dump."""

from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError

from liger_perf_bot.config.repository import FILE, MISNAMED_FILE
from liger_perf_bot.github.repo import is_bot
from liger_perf_bot.inbox.commands import is_addressed
from liger_perf_bot.store.base import Json

# What the App subscribes to, with each one's name in the App's settings. It gets the others unasked.
SUBSCRIPTIONS = {
    "issue_comment": "Issue comment",
    "issues": "Issues",
    "merge_group": "Merge group",
    "pull_request": "Pull request",
    "pull_request_review": "Pull request review",
    "pull_request_review_comment": "Pull request review comment",
    "push": "Push",
    "repository": "Repository",
}


class Event(BaseModel):
    model_config = ConfigDict(populate_by_name=True)

    installation: int = Field(validation_alias=AliasPath("installation", "id"), lt=2**63)

    @property
    def matters(self) -> bool:
        return True

    @property
    def digest(self) -> str | None:
        """The same whatever delivery brings it. None where acting twice does no harm."""
        return None


class InRepository(Event):
    repository: str = Field(validation_alias=AliasPath("repository", "full_name"))
    repository_id: int = Field(default=0, validation_alias=AliasPath("repository", "id"), lt=2**63)
    repository_url: str = Field(validation_alias=AliasPath("repository", "html_url"))
    default_branch: str = Field(validation_alias=AliasPath("repository", "default_branch"))


class Comment(InRepository):
    action: str
    issue: int = Field(validation_alias=AliasPath("issue", "number"), lt=2**31)
    pull_request: Json | None = Field(default=None, validation_alias=AliasPath("issue", "pull_request"))
    id: int = Field(validation_alias=AliasPath("comment", "id"), lt=2**63)
    body: str = Field(validation_alias=AliasPath("comment", "body"))
    author: str = Field(validation_alias=AliasPath("comment", "user", "login"))
    author_type: str = Field(validation_alias=AliasPath("comment", "user", "type"))

    @property
    def matters(self) -> bool:
        # An edit must not run a command again, and bots must not set each other off.
        return self.action == "created" and not is_bot(self.author, self.author_type) and is_addressed(self.body)

    @property
    def digest(self) -> str:
        return f"comment {self.repository_id}/{self.id}"


class Review(InRepository):
    action: str
    issue: int = Field(validation_alias=AliasPath("pull_request", "number"), lt=2**31)
    opener_type: str = Field(validation_alias=AliasPath("pull_request", "user", "type"))
    id: int = Field(validation_alias=AliasPath("review", "id"), lt=2**63)
    body: str | None = Field(validation_alias=AliasPath("review", "body"))
    state: str = Field(validation_alias=AliasPath("review", "state"))
    author: str = Field(validation_alias=AliasPath("review", "user", "login"))
    author_type: str = Field(validation_alias=AliasPath("review", "user", "type"))
    written_at: str = Field(validation_alias=AliasPath("review", "submitted_at"))

    @property
    def asks_a_bot_for_changes(self) -> bool:
        return self.state.lower() == "changes_requested" and self.opener_type == "Bot"

    @property
    def matters(self) -> bool:
        is_for_us = self.asks_a_bot_for_changes or is_addressed(self.body or "")
        return self.action == "submitted" and not is_bot(self.author, self.author_type) and is_for_us

    @property
    def digest(self) -> str:
        return f"review {self.repository_id}/{self.id}"


class InlineComment(InRepository):
    action: str
    issue: int = Field(validation_alias=AliasPath("pull_request", "number"), lt=2**31)
    id: int = Field(validation_alias=AliasPath("comment", "id"), lt=2**63)
    body: str = Field(validation_alias=AliasPath("comment", "body"))
    review: int = Field(validation_alias=AliasPath("comment", "pull_request_review_id"), lt=2**63)
    author: str = Field(validation_alias=AliasPath("comment", "user", "login"))
    author_type: str = Field(validation_alias=AliasPath("comment", "user", "type"))
    written_at: str = Field(validation_alias=AliasPath("comment", "created_at"))

    @property
    def matters(self) -> bool:
        return self.action == "created" and not is_bot(self.author, self.author_type) and is_addressed(self.body)

    @property
    def digest(self) -> str:
        return f"inline {self.repository_id}/{self.id}"


class MergeGroup(InRepository):
    action: str
    head: str = Field(validation_alias=AliasPath("merge_group", "head_sha"), pattern="^[0-9a-f]+$")
    ref: str = Field(validation_alias=AliasPath("merge_group", "head_ref"))

    @property
    def matters(self) -> bool:
        return self.action == "checks_requested"

    @property
    def digest(self) -> str:
        return f"group {self.repository_id}/{self.head}"


class RepositoryChange(InRepository):
    """Its name or its default branch may be another."""

    action: str

    @property
    def matters(self) -> bool:
        return self.action in ("renamed", "transferred", "edited")


class IssueChange(InRepository):
    action: str
    issue: int = Field(validation_alias=AliasPath("issue", "number"), lt=2**31)

    @property
    def matters(self) -> bool:
        return self.action in _GONE


class PullChange(InRepository):
    action: str
    issue: int = Field(validation_alias=AliasPath("pull_request", "number"), lt=2**31)
    head: str = Field(validation_alias=AliasPath("pull_request", "head", "sha"))
    changed_at: str = Field(validation_alias=AliasPath("pull_request", "updated_at"))
    author: str = Field(validation_alias=AliasPath("pull_request", "user", "login"))
    sender: str = Field(validation_alias=AliasPath("sender", "login"))
    former_base: str | None = Field(default=None, validation_alias=AliasPath("changes", "base", "ref", "from"))

    @property
    def matters(self) -> bool:
        return self.action in _PULL_ACTIONS and (self.action != "edited" or self.former_base is not None)

    @property
    def digest(self) -> str:
        # The time is in whole seconds, so it doesn't tell two changes of the base apart.
        return f"pull {self.repository_id}/{self.issue} {self.action} {self.head} {self.changed_at} {self.former_base}"


class Rerun(InRepository):
    """Someone pressed Re-run on one of the App's check runs, or on all those of a commit."""

    action: str
    check_run: int = Field(default=0, validation_alias=AliasPath("check_run", "id"), lt=2**63)
    commit: str = Field(default="", validation_alias=AliasPath("check_suite", "head_sha"))
    sender: str = Field(validation_alias=AliasPath("sender", "login"))

    @property
    def matters(self) -> bool:
        return self.action == "rerequested"


class Push(InRepository):
    ref: str
    after: str = Field(default="", pattern="^[0-9a-f]*$")
    forced: bool = False
    commits: list[Json] = Field(default=[], exclude=True)

    @property
    def matters(self) -> bool:
        lists = (commit.get(how) for commit in self.commits for how in ("added", "modified", "removed"))
        touched = any(isinstance(paths, list) and (FILE in paths or MISNAMED_FILE in paths) for paths in lists)
        return self.ref == f"refs/heads/{self.default_branch}" and (touched or self.forced)


class Installation(Event):
    """The App has gained or lost repositories."""


_PULL_ACTIONS = ("opened", "reopened", "ready_for_review", "synchronize", "edited", "closed")
_GONE = ("deleted", "transferred")
_KINDS: dict[str, type[Event]] = {
    "issues": IssueChange,
    "issue_comment": Comment,
    "pull_request": PullChange,
    "pull_request_review": Review,
    "pull_request_review_comment": InlineComment,
    "merge_group": MergeGroup,
    "repository": RepositoryChange,
    "check_run": Rerun,
    "check_suite": Rerun,
    "push": Push,
    "installation": Installation,
    "installation_repositories": Installation,
}
# By event and action, what is fetched after a failed delivery. The settings are read again in any case.
WORTH_FETCHING = {
    ("issue_comment", "created"),
    ("pull_request_review", "submitted"),
    ("pull_request_review_comment", "created"),
    ("merge_group", "checks_requested"),
    *(("issues", action) for action in _GONE),
    *(("pull_request", action) for action in _PULL_ACTIONS),
}


def read(name: str, payload: object) -> Event | None:
    try:
        return _KINDS[name].model_validate(payload) if name in _KINDS else None
    except ValidationError:
        return None


def name_of(event: Event) -> str:
    return next(name for name, kind in _KINDS.items() if type(event) is kind)
