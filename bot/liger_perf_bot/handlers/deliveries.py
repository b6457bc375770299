"""Hands each stored delivery to its handler."""

from contextlib import ExitStack

from sqlalchemy.orm import Session

from liger_perf_bot import events, outbox, schedules
from liger_perf_bot.bot import Bot
from liger_perf_bot.handlers import comments, pulls, pushes
from liger_perf_bot.messages import answers
from liger_perf_bot.store.tables import Delivery


def handle(bot: Bot, session: Session, delivery: Delivery) -> None:
    with ExitStack() as held:
        match event := events.read(delivery.event, delivery.payload):
            case events.Comment():
                comments.Conversation(bot, session, event, held).answer(delivery)
            case events.PullChange():
                pulls.follow(bot, session, event, held)
            case events.Rerun():
                pulls.rerun(bot, session, event, held)
            case events.Push():
                pushes.take_up(bot, session, event)
            case events.Installation():
                bot.timers.set(schedules.REREADING, 0)
        _finish(delivery)
        # While the job's lease is held.
        session.commit()


def apologize(session: Session, delivery: Delivery, cause: str) -> None:
    if isinstance(event := events.read(delivery.event, delivery.payload), events.Comment):
        outbox.comment(session, event, answers.not_handled(cause))
    _finish(delivery)


def _finish(delivery: Delivery) -> None:
    delivery.due_at, delivery.payload = None, {}
