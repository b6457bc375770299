"""Hands each stored delivery to its handler."""

from contextlib import ExitStack

from sqlalchemy.orm import Session

from liger_perf_bot.context import Bot
from liger_perf_bot.inbox import events
from liger_perf_bot.jobs import on_pull_request, schedules, threads
from liger_perf_bot.jobs.events import on_comment, on_push
from liger_perf_bot.messages import answers
from liger_perf_bot.outbox import writes
from liger_perf_bot.store.tables import Delivery


def handle(bot: Bot, session: Session, delivery: Delivery) -> None:
    with ExitStack() as held:
        match event := events.read(delivery.event, delivery.payload):
            case events.Comment():
                on_comment.Conversation(bot, session, event, held).answer(delivery)
            case events.PullChange():
                on_pull_request.follow(bot, session, event, held)
            case events.IssueChange():
                transaction = threads.latest_transaction(bot, session, event, held)
                if transaction and not transaction.job.state.ended:
                    threads.stop(transaction, None)
            case events.Rerun():
                on_pull_request.rerun(bot, session, event, held)
            case events.Push():
                on_push.take_up(bot, session, event)
            case events.Installation():
                bot.timers.set(schedules.REREADING, 0)
        _finish(delivery)
        # While the job's lease is held.
        session.commit()


def apologize(session: Session, delivery: Delivery, cause: str) -> None:
    if isinstance(event := events.read(delivery.event, delivery.payload), events.Comment):
        writes.comment(session, event, answers.not_handled(cause))
    _finish(delivery)


def _finish(delivery: Delivery) -> None:
    delivery.due_at, delivery.payload = None, {}
