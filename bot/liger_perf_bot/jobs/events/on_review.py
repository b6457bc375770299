"""Acts on the commands in a review or an inline comment, and on a request for changes to the bot's own work."""

from contextlib import ExitStack

from sqlalchemy.orm import Session

from liger_perf_bot.context import Bot
from liger_perf_bot.github import reviews
from liger_perf_bot.github.reviews import Remark
from liger_perf_bot.inbox.commands import Parsed, parse_comment
from liger_perf_bot.inbox.events import Comment, InlineComment, Review
from liger_perf_bot.jobs.events.on_comment import Conversation
from liger_perf_bot.store.tables import Delivery


def answer(bot: Bot, session: Session, event: Review | InlineComment, delivery: Delivery, held: ExitStack) -> None:
    repo, body = bot.repo(event), event.body or ""
    place = reviews.last_comment_before(repo, event.issue, event.written_at)
    comment = Comment.model_validate(event.model_dump() | {"id": place, "body": body, "pull_request": {}})
    conversation = Conversation(bot, session, comment, held, event)
    if isinstance(event, InlineComment) or _says_anything(bot, body) or not event.asks_a_bot_for_changes:
        conversation.answer(delivery)
        return
    inline = reviews.inline_remarks(repo, event.issue, event.id)
    # A command among those comes in a delivery of its own, and says what its author wants.
    if not any(_says_anything(bot, each.text) for each in inline):
        conversation.take_up_review([Remark(body), *inline] if body.strip() else inline)


def _says_anything(bot: Bot, body: str) -> bool:
    return parse_comment(body, bot.workflows) != Parsed()
