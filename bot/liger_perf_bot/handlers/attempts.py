"""Starts a stage's runner and watches it."""

import hashlib
import secrets
import time

from sqlalchemy import select

from liger_perf_bot import messages
from liger_perf_bot.handlers import outcomes
from liger_perf_bot.handlers.turn import Turn
from liger_perf_bot.launchers import Launch
from liger_perf_bot.store.tables import Attempt, Job, State
from liger_perf_workflows.wire import Ending


def token_digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def launch(turn: Turn) -> None:
    job, settings, launcher = turn.job, turn.bot.settings, turn.bot.launcher
    if turn.overdue:
        turn.fail(messages.no_runner_in_time(settings.queue_seconds))
        return
    oldest = turn.session.scalars(select(Job.id).where(Job.state == State.QUEUED).order_by(Job.id)).first()
    if oldest != job.id or not launcher.has_room(job.request.gpu):
        return
    token = secrets.token_urlsafe(32)
    job.fence += 1
    attempt = Attempt(
        fence=job.fence, token_digest=token_digest(token), lease_until=time.time() + settings.lease_seconds
    )
    job.stage.attempts.append(attempt)
    turn.enter(State.RUNNING)
    # The runner must find its attempt. If the bot dies before the launch, the lease runs out.
    turn.session.commit()
    try:
        launcher.start(Launch(job.launch_name, job.request.gpu, settings.runner_url, token))
    except OSError as error:
        _lose(turn, attempt, messages.runner_not_started(error))


def watch(turn: Turn) -> None:
    settings, attempt = turn.bot.settings, turn.job.stage.attempts[-1]
    # In this order, since a runner reports and then exits.
    death = turn.bot.launcher.death(turn.job.launch_name)
    turn.session.refresh(attempt)
    if attempt.ending is Ending.FINISHED:
        outcomes.conclude(turn)
    elif attempt.ending:
        cause = attempt.cause or ""
        turn.fail(cause if attempt.ending is Ending.REFUSED else messages.runner_crashed(cause))
    elif turn.overdue:
        turn.fail(messages.stage_too_slow(settings.stage_seconds))
    elif death or attempt.lease_until < time.time():
        _lose(turn, attempt, death or messages.runner_silent(settings.lease_seconds))
    elif turn.job.status_at + settings.status_seconds < time.time():
        turn.show_status()


def _lose(turn: Turn, attempt: Attempt, cause: str) -> None:
    attempt.cause = cause
    made = len(turn.job.stage.attempts)
    if made < turn.bot.settings.most_attempts:
        turn.enter(State.QUEUED)
    else:
        turn.fail(messages.runners_lost(made, cause))
