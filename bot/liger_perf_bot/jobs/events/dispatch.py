"""Hands each stored delivery to its handler."""

from contextlib import ExitStack

from sqlalchemy.orm import Session

from liger_perf_bot.context import Bot
from liger_perf_bot.inbox import events, renames
from liger_perf_bot.jobs import on_pull_request, schedules, threads
from liger_perf_bot.jobs.events import on_comment, on_merge_group, on_push, on_review
from liger_perf_bot.messages import answers, progress
from liger_perf_bot.outbox import writes
from liger_perf_bot.store.tables import Delivery


def handle(bot: Bot, session: Session, delivery: Delivery) -> None:
    event = events.read(delivery.event, delivery.payload)
    if isinstance(event, events.InRepository):
        event = event.model_copy(update=renames.present_place(bot.store, bot.github, event))
    with ExitStack() as held:
        match event:
            case events.Comment():
                on_comment.Conversation(bot, session, event, held).answer(delivery)
            case events.Review() | events.InlineComment():
                on_review.answer(bot, session, event, delivery, held)
            case events.MergeGroup():
                on_merge_group.carry_verdicts_over(bot, session, event)
            case events.PullChange():
                on_pull_request.follow(bot, session, event, held)
            case events.IssueChange():
                transaction = threads.latest_transaction(bot, session, event, held)
                if transaction and not transaction.job.state.ended:
                    threads.stop(transaction, None)
                    transaction.job.ending = progress.issue_gone()
            case events.Rerun():
                on_pull_request.rerun(bot, session, event, held)
            case events.Push():
                on_push.take_up(bot, session, event)
            case events.Installation() | events.RepositoryChange():
                bot.timers.set(schedules.REREADING, 0)
        _finish(delivery)
        # While the job's lease is held.
        session.commit()


def apologize(session: Session, delivery: Delivery, cause: str) -> None:
    event = events.read(delivery.event, delivery.payload)
    if isinstance(event, events.Comment | events.Review | events.InlineComment):
        writes.comment(session, event, answers.not_handled(cause))
    _finish(delivery)


def _finish(delivery: Delivery) -> None:
    delivery.due_at, delivery.payload = None, {}
