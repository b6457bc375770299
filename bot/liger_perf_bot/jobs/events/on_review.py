"""Acts on the commands in a review or an inline comment, and on a request for changes to the bot's own work."""

from contextlib import ExitStack
from dataclasses import replace

from sqlalchemy.orm import Session

from liger_perf_bot.context import Bot
from liger_perf_bot.github import reviews
from liger_perf_bot.github.reviews import Remark
from liger_perf_bot.inbox.commands import Parsed, Steer, Verb, parse_comment
from liger_perf_bot.inbox.events import Comment, InlineComment, Review
from liger_perf_bot.jobs.events.on_comment import Conversation
from liger_perf_bot.store.tables import Delivery


def answer(bot: Bot, session: Session, event: Review | InlineComment, delivery: Delivery, held: ExitStack) -> None:
    repo, body = bot.repo(event), event.body or ""
    place = reviews.last_comment_before(repo, event.issue, event.written_at)
    comment = Comment.model_validate(event.model_dump() | {"id": place, "body": body, "pull_request": {}})
    conversation = Conversation(bot, session, comment, held, event)
    if isinstance(event, InlineComment) or _says_anything(bot, body) or not event.asks_a_bot_for_changes:
        conversation.answer(delivery, lambda _: _one_revision(bot, event))
        return
    remarks, _ = reviews.whole_review(repo, event.issue, event.id)
    # A command among those comes in a delivery of its own, and says what its author wants.
    if not any(_says_anything(bot, each.text) for each in remarks):
        conversation.take_up_review([each for each in remarks if each.text.strip()])


def _one_revision(bot: Bot, event: Review | InlineComment) -> list[Remark] | None:
    """A review's first `revise` takes up all of them, and the others none."""
    review = event.id if isinstance(event, Review) else event.review
    remarks, asks_for_changes = reviews.whole_review(bot.repo(event), event.issue, review)
    commands = [
        replace(remark, text=command.text, is_command=True)
        for remark in remarks
        for command in parse_comment(remark.text, bot.workflows).commands
        if isinstance(command, Steer) and command.verb is Verb.REVISE
    ]
    if not commands or (commands[0].id, bool(commands[0].path)) != (event.id, isinstance(event, InlineComment)):
        return None
    plain = [each for each in remarks if each.text.strip() and not _says_anything(bot, each.text)]
    # The review's own text only introduces its inline commands.
    return [*commands, *(each for each in plain if each.path and (asks_for_changes or not commands[0].path))]


def _says_anything(bot: Bot, body: str) -> bool:
    return parse_comment(body, bot.workflows) != Parsed()
