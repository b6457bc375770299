"""Acts on the commands in a new comment."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from liger_perf_bot.config.repository import Policy, Rules, find_policy
from liger_perf_bot.context import Bot
from liger_perf_bot.github.reviews import Remark
from liger_perf_bot.inbox.commands import Start, Steer, Verb, parse_comment
from liger_perf_bot.inbox.events import Comment, InlineComment, Review
from liger_perf_bot.jobs import checkpoints, revisions, scheduled_checks, start, threads
from liger_perf_bot.jobs.events import on_revise
from liger_perf_bot.jobs.on_pull_request import accept as accept_changed_results
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.messages import answers, command_errors, progress, status
from liger_perf_bot.outbox import regression_issues, writes
from liger_perf_bot.store import queue
from liger_perf_bot.store.database import latest_job
from liger_perf_bot.store.tables import Delivery, Kind, State, Trigger
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.text.markdown import paragraphs

# For someone who may neither command nor approve. Each answer uses up writes that jobs need.
MOST_ANSWERS_AN_HOUR = 10


class Conversation:
    def __init__(
        self,
        bot: Bot,
        session: Session,
        comment: Comment,
        held: ExitStack,
        review: Review | InlineComment | None = None,
    ) -> None:
        """A review's words come as a comment too, whose id is that of the last one before them."""
        self._review = review
        self._bot = bot
        self._session = session
        self._comment = comment
        self._held = held
        self._transaction: Transaction | None = None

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

    def answer(
        self, delivery: Delivery, remarks: Callable[[str], list[Remark] | None] = lambda text: [Remark(text)]
    ) -> None:
        """`remarks` gives all that a `revise` with that text asks for, or None if another command has it."""
        comment, workflows = self._comment, self._bot.workflows
        parsed = parse_comment(comment.body, workflows)
        if not (parsed.commands or parsed.problems):
            # Talk about the bot doesn't count toward its author's limit.
            delivery.author = ""
            return
        if self._is_flooding():
            return
        if not self._bot.serves(comment.repository):
            self._refuse(answers.not_handled(command_errors.not_served(comment.repository)))
            return
        parsed = parse_comment(comment.body, workflows, self._rules.defaults)
        # A comment is taken whole or not at all: its other commands may depend on the faulty one.
        if parsed.problems:
            self._refuse(answers.not_understood(parsed.problems))
        elif objection := next(filter(None, map(self._objection, parsed.commands)), None):
            self._refuse(objection)
        else:
            self._transaction = threads.latest_transaction(self._bot, self._session, comment, self._held)
            self._react("eyes")
            for command in parsed.commands:
                if isinstance(command, Start):
                    reply = self._start(command)
                elif command.verb is Verb.REVISE:
                    reply = self._revise(asked) if (asked := remarks(command.text)) else None
                else:
                    reply = self._steer(command)
                if reply:
                    writes.comment(self._session, comment, reply)

    def take_up_review(self, remarks: Sequence[Remark]) -> None:
        """One that requests changes. It names no command, so whoever it isn't for hears nothing."""
        comment = self._comment
        is_own = self._bot.serves(comment.repository) and on_revise.own_pull_request(self._session, comment)
        if is_own and self._rules.approvers.include(comment.author, self._role):
            self._transaction = threads.latest_transaction(self._bot, self._session, comment, self._held)
            if reply := self._objection(Steer(Verb.REVISE)) or self._revise(remarks):
                writes.comment(self._session, comment, reply)

    def _is_flooding(self) -> bool:
        comment = self._comment
        recent = (Delivery.author == comment.author) & (Delivery.created_at > time.time() - 3600)
        earlier = self._session.scalar(select(func.count()).where(recent, Delivery.comment < comment.id)) or 0
        if earlier < MOST_ANSWERS_AN_HOUR:
            return False
        if self._bot.serves(comment.repository) and any(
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
        if verb in (None, Verb.RETRY, Verb.REVISE, Verb.CHECK) and isinstance(self._policy, Refusal):
            return answers.mistaken_settings(str(self._policy))
        decides = verb in (Verb.APPROVE, Verb.REJECT, Verb.REVISE, Verb.ACCEPT)
        people = self._rules.approvers if decides else self._rules.commanders
        if people.include(self._comment.author, self._role):
            return None
        return answers.not_allowed(self._comment.author, self._role, verb or "start", people)

    @property
    def _occasion(self) -> start.Occasion:
        comment = self._comment
        fields = comment.model_dump() | {"comment": comment.id, "on_pull_request": comment.pull_request is not None}
        return start.Occasion(**fields, trigger=Trigger.COMMENT)

    def _start(self, command: Start, replacing: bool = False) -> str | None:
        return self._replace_by(
            lambda policy: (start.plan(self._bot, self._session, self._occasion, command, policy), ""), replacing
        )

    def _revise(self, remarks: Sequence[Remark]) -> str | None:
        earlier = self._transaction

        def planned(policy: Policy) -> tuple[start.Plan, str]:
            start.check_room(self._session, self._occasion, self._rules)
            return on_revise.plan(self._bot, self._session, self._comment, earlier, remarks, policy)

        return self._replace_by(planned, replacing=bool(earlier and checkpoints.seen_by(earlier, self._comment.id)))

    def _replace_by(self, planned: Callable[[Policy], tuple[start.Plan, str]], replacing: bool) -> str | None:
        """Starts the thread's next job. With its plan come any words that announce it."""
        comment, earlier = self._comment, self._transaction
        if earlier and comment.id < earlier.job.comment:
            return answers.overtaken()
        # A run that nobody asked for gives way.
        asked = earlier is not None and earlier.job.trigger is Trigger.COMMENT
        is_stale = bool(earlier and earlier.job.verdict and earlier.job.verdict.replaced_by)
        if earlier and not earlier.job.state.ended and asked and not (replacing or is_stale):
            return answers.busy(earlier.job, earlier.request)
        assert isinstance(self._policy, Policy)
        try:
            plan, announcement = planned(self._policy)
        except revisions.NeedsAModel as refusal:
            return answers.not_revised(str(refusal), refusal.changes)
        except Refusal as refusal:
            return answers.not_handled(str(refusal))
        farewell = announcement or (progress.superseded(comment.author) if asked else None)
        if earlier and not earlier.job.state.ended:
            if late := threads.stop(earlier, farewell):
                return late
        elif announcement:
            writes.comment(self._session, comment, announcement)
        by_approver = self._rules.approvers.include(comment.author, self._role)
        self._transaction = start.begin(self._bot, self._session, self._occasion, plan, by_approver) or earlier
        return None

    def _steer(self, command: Steer) -> str | None:
        transaction, comment = self._transaction, self._comment
        if command.verb is Verb.HELP:
            return answers.help_text(self._bot.workflows, self._rules.defaults)
        if command.verb is Verb.ACCEPT and comment.pull_request is not None:
            return accept_changed_results(self._bot, self._session, comment)
        if command.verb is Verb.ACCEPT:
            return scheduled_checks.accept(self._session, comment)
        if command.verb is Verb.CHECK:
            assert isinstance(self._policy, Policy)
            return scheduled_checks.run_now(self._bot, self._session, comment, self._policy)
        is_idle = command.verb is Verb.STATUS and (transaction is None or transaction.job.state.ended)
        if is_idle and (scheduled := scheduled_checks.status(self._bot, self._session, comment, self._may_command)):
            return paragraphs(_status(transaction).rstrip() if transaction else "", scheduled)
        if transaction is None:
            return (
                answers.no_job_on_a_checks_issue()
                if regression_issues.issue_of(self._session, comment)
                else answers.no_job()
            )
        match command.verb:
            case Verb.STATUS:
                return _status(transaction)
            case Verb.RETRY if transaction.job.updated_pull:
                return self._replace_by(
                    lambda policy: (on_revise.again(transaction, comment, policy), ""), replacing=True
                )
            case Verb.RETRY:
                return self._start(start.again(self._bot, transaction.job, self._rules), replacing=True)
            case Verb.CANCEL if comment.id < transaction.job.comment:
                return answers.overtaken()
            case Verb.CANCEL:
                return (
                    answers.nothing_to_cancel()
                    if transaction.job.state.ended
                    else threads.stop(transaction, progress.cancelled(comment.author))
                )
            case _:
                return checkpoints.decide_by_command(transaction, command, comment.author, comment.id)

    def _may_command(self) -> bool:
        return self._rules.commanders.include(self._comment.author, self._role)

    def _refuse(self, reply: str) -> None:
        self._react("confused")
        writes.comment(self._session, self._comment, reply)

    def _react(self, content: str) -> None:
        # A review's own text takes none.
        if not isinstance(self._review, Review):
            reaction = {"comment": (self._review or self._comment).id, "content": content, "inline": bool(self._review)}
            writes.add(self._session, self._comment, Kind.REACTION, reaction)


def _status(transaction: Transaction) -> str:
    job = transaction.job
    if job.state is State.RUNNING:
        heard_at = job.attempt.lease_until - transaction.bot.settings.lease_seconds
        silence = max(time.time() - heard_at, 0) if job.attempt.claimed_at else None
        return paragraphs(transaction.status(None).rstrip(), status.last_heard(silence))
    queued = queue.in_order(transaction.session) if job.state is State.QUEUED else []
    return transaction.status(next((waiting.place for waiting in queued if waiting.id == job.id), None))
