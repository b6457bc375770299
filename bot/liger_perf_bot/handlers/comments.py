"""Acts on the commands in a new comment."""

import time
from contextlib import ExitStack
from functools import cached_property

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from liger_perf_bot import line, outbox
from liger_perf_bot.bot import Bot
from liger_perf_bot.commands import Start, Steer, Verb, parse_comment
from liger_perf_bot.handlers import checkpoints, starts
from liger_perf_bot.handlers.turn import Turn
from liger_perf_bot.inbox import Comment, new_comment
from liger_perf_bot.messages import answers, course, problems, status
from liger_perf_bot.policy import Policy, Rules, find_policy
from liger_perf_bot.store import leases
from liger_perf_bot.store.database import latest_job
from liger_perf_bot.store.tables import Delivery, Job, Kind, State
from liger_perf_workflows.markdown import paragraphs
from liger_perf_workflows.record import Refusal

# For someone who may neither command nor approve. Each answer uses up writes that jobs need.
MOST_ANSWERS_AN_HOUR = 10


def handle(bot: Bot, session: Session, delivery: Delivery) -> None:
    with ExitStack() as held:
        if comment := new_comment(delivery.event, delivery.payload):
            _Conversation(bot, session, comment, held).answer(delivery)
        _finish(delivery)
        # While the job's lease is held.
        session.commit()


def apologize(session: Session, delivery: Delivery, cause: str) -> None:
    if comment := new_comment(delivery.event, delivery.payload):
        outbox.comment(session, comment, answers.not_handled(cause))
    _finish(delivery)


def _finish(delivery: Delivery) -> None:
    delivery.due_at, delivery.payload = None, {}


class _Conversation:
    def __init__(self, bot: Bot, session: Session, comment: Comment, held: ExitStack) -> None:
        self._bot = bot
        self._session = session
        self._comment = comment
        self._held = held
        self._turn: Turn | None = None

    @cached_property
    def _role(self) -> str:
        return self._bot.repo(self._comment).role(self._comment.author)

    @cached_property
    def _policy(self) -> Policy | Refusal:
        try:
            return find_policy(self._bot.repo(self._comment).file)
        except Refusal as mistakes:
            return mistakes

    @cached_property
    def _rules(self) -> Rules:
        """A mistake in the settings stops new jobs, but the thread's job can still be steered by its own."""
        if isinstance(self._policy, Policy):
            return self._policy.over(self._bot.settings)
        job = latest_job(self._session, self._comment.repository, self._comment.issue)
        return self._bot.rules_of(job) if job else Policy().over(self._bot.settings)

    def answer(self, delivery: Delivery) -> None:
        comment, workflows = self._comment, self._bot.workflows
        parsed = parse_comment(comment.body, workflows)
        if not (parsed.commands or parsed.problems):
            # Talk about the bot doesn't count toward its author's limit.
            delivery.author = ""
            return
        if self._is_flooding():
            return
        if not self._bot.settings.serves(comment.repository):
            self._refuse(answers.not_handled(problems.not_served(comment.repository)))
            return
        parsed = parse_comment(comment.body, workflows, self._rules.defaults)
        # A comment is taken whole or not at all: its other commands may depend on the faulty one.
        if parsed.problems:
            self._refuse(answers.not_understood(parsed.problems))
        elif objection := next(filter(None, map(self._objection, parsed.commands)), None):
            self._refuse(objection)
        else:
            self._take_job()
            self._react("eyes")
            for command in parsed.commands:
                if reply := self._start(command) if isinstance(command, Start) else self._steer(command):
                    outbox.comment(self._session, comment, reply)

    def _is_flooding(self) -> bool:
        comment = self._comment
        recent = (Delivery.author == comment.author) & (Delivery.created_at > time.time() - 3600)
        earlier = self._session.scalar(select(func.count()).where(recent, Delivery.comment < comment.id)) or 0
        if earlier < MOST_ANSWERS_AN_HOUR:
            return False
        if self._bot.settings.serves(comment.repository) and any(
            people.include(comment.author, self._role) for people in (self._rules.commanders, self._rules.approvers)
        ):
            return False
        if earlier == MOST_ANSWERS_AN_HOUR:
            self._refuse(answers.too_many_comments(comment.author, MOST_ANSWERS_AN_HOUR))
        return True

    def _objection(self, command: Start | Steer) -> str | None:
        verb = command.verb if isinstance(command, Steer) else None
        if verb in (Verb.HELP, Verb.STATUS):
            return None
        if verb in (None, Verb.RETRY) and isinstance(self._policy, Refusal):
            return answers.mistaken_settings(str(self._policy))
        people = self._rules.approvers if verb in (Verb.APPROVE, Verb.REJECT) else self._rules.commanders
        if people.include(self._comment.author, self._role):
            return None
        return answers.not_allowed(self._comment.author, self._role, verb or "start", people)

    def _take_job(self) -> None:
        job = latest_job(self._session, self._comment.repository, self._comment.issue)
        if job and not job.state.ended:
            seconds = self._bot.settings.worker_lease_seconds
            lease = self._held.enter_context(leases.leased(self._bot.store, Job, job.id, seconds, early=True))
            if lease is None:
                raise leases.Busy
            job = lease.load(self._session, Job)
            leases.release(job)
        self._turn = Turn(self._bot, self._session, job) if job else None

    def _start(self, command: Start, replacing: bool = False) -> str | None:
        comment, earlier = self._comment, self._turn
        if earlier and comment.id < earlier.job.comment:
            return answers.overtaken()
        if earlier and not earlier.job.state.ended and not replacing:
            return answers.busy(earlier.job.workflow, earlier.job.request.kernel)
        assert isinstance(self._policy, Policy)
        try:
            plan = starts.plan(self._bot, self._session, comment, command, self._policy)
        except Refusal as refusal:
            return answers.not_handled(str(refusal))
        if earlier and not earlier.job.state.ended and (late := _stop(earlier, course.superseded(comment.author))):
            return late
        by_approver = self._rules.approvers.include(comment.author, self._role)
        self._turn = starts.begin(self._bot, self._session, comment, plan, by_approver)
        return None

    def _steer(self, command: Steer) -> str | None:
        turn, comment = self._turn, self._comment
        if command.verb is Verb.HELP:
            return answers.help_text(self._bot.workflows, self._rules.defaults)
        if turn is None:
            return answers.no_job()
        match command.verb:
            case Verb.STATUS:
                return _status(turn)
            case Verb.RETRY:
                # The budget may have been lowered since, and `retry` takes no options.
                variants = min(turn.job.request.max_variants, self._rules.variants)
                request = turn.job.request.model_copy(update={"max_variants": variants})
                return self._start(Start(turn.job.workflow, request), replacing=True)
            case Verb.CANCEL if comment.id < turn.job.comment:
                return answers.overtaken()
            case Verb.CANCEL:
                return (
                    answers.nothing_to_cancel()
                    if turn.job.state.ended
                    else _stop(turn, course.cancelled(comment.author))
                )
            case _:
                return checkpoints.decide_by_command(turn, command, comment.author, comment.id)

    def _refuse(self, reply: str) -> None:
        self._react("confused")
        outbox.comment(self._session, self._comment, reply)

    def _react(self, content: str) -> None:
        outbox.add(self._session, self._comment, Kind.REACTION, {"comment": self._comment.id, "content": content})


def _stop(turn: Turn, farewell: str) -> str | None:
    if pull_request := turn.job.pull_request:
        if pull_request.maybe_sent:
            return answers.too_late_to_cancel()
        pull_request.due_at = None
    turn.end(State.CANCELLED, farewell)
    return None


def _status(turn: Turn) -> str:
    job = turn.job
    if job.state is State.RUNNING:
        heard_at = job.attempt.lease_until - turn.bot.settings.lease_seconds
        silence = max(time.time() - heard_at, 0) if job.attempt.claimed_at else None
        return paragraphs(turn.status(None).rstrip(), status.last_heard(silence))
    queue = line.in_order(turn.session) if job.state is State.QUEUED else []
    return turn.status(next((waiting.place for waiting in queue if waiting.id == job.id), None))
