"""Takes up a push that changes the repository's settings, and says on its commit what came of it."""

from functools import partial

from sqlalchemy.orm import Session

from liger_perf_bot.config.repository import Policy, find_policy
from liger_perf_bot.context import Bot
from liger_perf_bot.inbox.events import Push
from liger_perf_bot.jobs import schedules
from liger_perf_bot.messages import settings_check
from liger_perf_bot.outbox import writes
from liger_perf_bot.store.tables import Kind
from liger_perf_workflows.record import Refusal


def take_up(bot: Bot, session: Session, push: Push) -> None:
    schedules.reread(bot, session, push)
    if not (push.after and bot.serves(push.repository)):
        return
    try:
        policy = find_policy(partial(bot.repo(push).file, commit=push.after))
        if policy == Policy():
            return
        conclusion, output = "success", settings_check.understood(policy.checks(push.default_branch), bot.calendar())
    except Refusal as mistakes:
        conclusion, output = "failure", settings_check.mistaken(str(mistakes))
    fields = {"name": settings_check.CHECK_NAME, "status": "completed", "conclusion": conclusion, "output": output}
    no_thread = writes.Thread(push.installation, push.repository, 0)
    writes.add(session, no_thread, Kind.CHECK_RUN, {"commit": push.after, "fields": fields})
