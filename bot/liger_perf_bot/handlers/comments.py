"""Acts on the commands in a new comment."""

import logging
import secrets
import time
from functools import cached_property

from pydantic import AliasPath, BaseModel, Field, ValidationError
from sqlalchemy.orm import Session

from liger_perf_bot import messages, outbox
from liger_perf_bot.bot import Bot
from liger_perf_bot.commands import PREFIX, Start, Steer, Verb, parse_comment
from liger_perf_bot.handlers import checkpoints
from liger_perf_bot.handlers.turn import Turn
from liger_perf_bot.store.database import latest_job
from liger_perf_bot.store.tables import Delivery, Job, Kind, State

log = logging.getLogger(__name__)


class _Comment(BaseModel):
    """The parts of an `issue_comment` event that the bot reads."""

    action: str
    installation: int = Field(validation_alias=AliasPath("installation", "id"))
    repository: str = Field(validation_alias=AliasPath("repository", "full_name"))
    repository_url: str = Field(validation_alias=AliasPath("repository", "html_url"))
    default_branch: str = Field(validation_alias=AliasPath("repository", "default_branch"))
    issue: int = Field(validation_alias=AliasPath("issue", "number"))
    id: int = Field(validation_alias=AliasPath("comment", "id"))
    body: str = Field(validation_alias=AliasPath("comment", "body"))
    author: str = Field(validation_alias=AliasPath("comment", "user", "login"))
    author_type: str = Field(validation_alias=AliasPath("comment", "user", "type"))


def handle(bot: Bot, session: Session, delivery: Delivery) -> None:
    if comment := _new_comment(delivery):
        _Conversation(bot, session, comment).answer()


def apologize(session: Session, delivery: Delivery, cause: str) -> None:
    if comment := _new_comment(delivery):
        outbox.comment(session, comment, messages.not_handled(cause))


def _new_comment(delivery: Delivery) -> _Comment | None:
    if delivery.event != "issue_comment":
        return None
    try:
        comment = _Comment.model_validate(delivery.payload)
    except ValidationError:
        log.warning("Delivery %s isn't a comment that can be read", delivery.guid)
        return None
    # An edit must not run a command again, and bots must not set each other off.
    addressed = comment.action == "created" and comment.author_type != "Bot" and PREFIX in comment.body.lower()
    return comment if addressed else None


class _Conversation:
    def __init__(self, bot: Bot, session: Session, comment: _Comment) -> None:
        self._bot = bot
        self._session = session
        self._comment = comment
        job = latest_job(session, comment.repository, comment.issue)
        self._turn = Turn(bot, session, job) if job else None

    @cached_property
    def _role(self) -> str:
        return self._bot.repo(self._comment).role(self._comment.author)

    def answer(self) -> None:
        parsed = parse_comment(self._comment.body, self._bot.workflows)
        # A comment is taken whole or not at all: its other commands may depend on the faulty one.
        if parsed.problems:
            self._refuse(messages.not_understood(parsed.problems))
        elif objection := next(filter(None, map(self._objection, parsed.commands)), None):
            self._refuse(objection)
        elif parsed.commands:
            self._react("eyes")
            for command in parsed.commands:
                if reply := self._start(command) if isinstance(command, Start) else self._steer(command):
                    outbox.comment(self._session, self._comment, reply)

    def _objection(self, command: Start | Steer) -> str | None:
        settings, verb = self._bot.settings, command.verb if isinstance(command, Steer) else None
        if verb in (Verb.HELP, Verb.STATUS):
            return None
        roles = settings.approver_roles if verb in (Verb.APPROVE, Verb.REJECT) else settings.command_roles
        if self._role in roles:
            return None
        return messages.not_allowed(self._comment.author, self._role, verb or "start", roles)

    def _start(self, command: Start) -> str | None:
        comment = self._comment
        if self._turn and not self._turn.job.state.ended:
            return messages.busy(self._turn.job.workflow, self._turn.job.request.kernel)
        commit = self._bot.repo(comment).head(comment.default_branch)
        if commit is None:
            return messages.not_understood([messages.no_branch(comment.default_branch)])
        job = Job(
            key=secrets.token_hex(5),
            installation=comment.installation,
            repository=comment.repository,
            repository_url=comment.repository_url,
            issue=comment.issue,
            author=comment.author,
            workflow=command.workflow,
            request_json=command.request.model_dump(mode="json"),
            base_branch=comment.default_branch,
            commit=commit,
            fence=0,
            status=outbox.comment(self._session, comment, ""),
            status_at=time.time(),
        )
        self._session.add(job)
        self._turn = Turn(self._bot, self._session, job)
        self._turn.queue_next_stage(None)
        return None

    def _steer(self, command: Steer) -> str | None:
        if command.verb is Verb.HELP:
            return messages.help_text(self._bot.workflows)
        if self._turn is None:
            return messages.no_job()
        match command.verb:
            case Verb.STATUS:
                return self._turn.status()
            case Verb.RETRY:
                return self._start(Start(self._turn.job.workflow, self._turn.job.request))
            case Verb.CANCEL:
                return self._cancel(self._turn)
            case _:
                return checkpoints.decide_by_command(self._turn, command, self._comment.author, self._comment.id)

    def _cancel(self, turn: Turn) -> str | None:
        if turn.job.state.ended:
            return messages.nothing_to_cancel()
        if pull_request := turn.job.pull_request:
            if pull_request.maybe_sent:
                return messages.too_late_to_cancel()
            pull_request.due_at = None
        turn.end(State.CANCELLED, messages.cancelled(self._comment.author))
        return None

    def _refuse(self, reply: str) -> None:
        self._react("confused")
        outbox.comment(self._session, self._comment, reply)

    def _react(self, content: str) -> None:
        outbox.add(self._session, self._comment, Kind.REACTION, {"comment": self._comment.id, "content": content})
