"""Starts a stage's runner and watches it."""

import hashlib
import secrets
import time

from sqlalchemy.orm import Session

from liger_perf_bot.background import sender
from liger_perf_bot.context import Bot
from liger_perf_bot.jobs import stage_results
from liger_perf_bot.jobs.transaction import Turn
from liger_perf_bot.launchers import Launch, Slot
from liger_perf_bot.messages import command_errors, failures
from liger_perf_bot.store import queue
from liger_perf_bot.store.tables import Attempt, Job, State
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import GpuFamily
from liger_perf_workflows.wire import Ending

# A runner's report or death wakes its job, so these looks only serve deadlines and progress.
_TICKS_BETWEEN_LOOKS = 10
# After the bot's own absence, the time that runners get to call again before their silence counts.
_LONGEST_GRACE_SECONDS = 30


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def free_slot(bot: Bot, session: Session, job: Job) -> Slot | None:
    if not bot.settings.serves(job.repository):
        raise Refusal(command_errors.not_served(job.repository))
    taken = queue.taken_slots(session)
    return next((slot for slot in bot.launcher.slots(job.family, bot.rules_of(job)) if slot.name not in taken), None)


def wait_in_line(turn: Turn) -> None:
    if turn.overdue:
        stage_results.cut_short(turn, failures.no_runner_in_time(turn.bot.settings.queue_seconds))
    else:
        turn.job.due_at = turn.job.deadline


def launch(turn: Turn) -> None:
    job, settings, launcher = turn.job, turn.bot.settings, turn.bot.launcher
    if job.state is not State.QUEUED or (slot := free_slot(turn.bot, turn.session, job)) is None:
        return
    ticket, now = secrets.token_urlsafe(32), time.time()
    job.fence += 1
    attempt = Attempt(
        fence=job.fence,
        name=f"{job.key}-{job.fence}",
        ticket_digest=digest(ticket),
        lease_until=now + launcher.wait_seconds + settings.lease_seconds,
    )
    job.stage.attempts.append(attempt)
    job.slot, job.launched_at = slot.name, now
    if job.family is GpuFamily.AUTO:
        job.family = slot.family
    launcher.order(turn.session, job, slot, turn.rules)
    turn.enter(State.RUNNING)
    job.due_at = now + _TICKS_BETWEEN_LOOKS * settings.tick_seconds
    # The runner must find its attempt. If the bot dies before the launch, the lease runs out.
    turn.session.commit()
    try:
        launcher.start(Launch(attempt.name, slot, settings.runner_url, ticket))
    except OSError as error:
        _lose(turn, failures.runner_not_started(error))


def watch(turn: Turn) -> None:
    bot, job, attempt, now = turn.bot, turn.job, turn.job.attempt, time.time()
    job.due_at = now + _TICKS_BETWEEN_LOOKS * bot.settings.tick_seconds
    if attempt.ending is Ending.FINISHED:
        stage_results.conclude(turn)
    elif attempt.ending:
        cause = attempt.cause or ""
        stage_results.cut_short(turn, cause if attempt.ending is Ending.REFUSED else failures.runner_crashed(cause))
    elif attempt.death:
        _lose(turn, attempt.death)
    elif attempt.lease_until < now and not _runners_were_cut_off(bot):
        waited = bot.settings.lease_seconds + (0 if attempt.claimed_at else bot.launcher.wait_seconds)
        _lose(turn, failures.runner_silent(waited) if attempt.claimed_at else failures.runner_never_came(waited))
    elif _is_too_slow(turn):
        stage_results.cut_short(turn, failures.stage_too_slow(turn.rules.stage_seconds))
    elif not bot.github.is_limited and (death := bot.launcher.check(bot.repo(job), job)):
        _lose(turn, death)
    elif job.status_at + bot.settings.status_seconds < now and sender.has_writes_to_spare(bot):
        turn.show_status()


def _runners_were_cut_off(bot: Bot) -> bool:
    return time.time() - bot.reachable_since < min(bot.settings.lease_seconds, _LONGEST_GRACE_SECONDS)


def _is_too_slow(turn: Turn) -> bool:
    claimed_at = turn.job.attempt.claimed_at
    return turn.overdue or (claimed_at is not None and claimed_at + turn.rules.stage_seconds < time.time())


def _lose(turn: Turn, cause: str) -> None:
    turn.job.attempt.cause = cause
    made = sum(not attempt.excused for attempt in turn.job.stage.attempts)
    if made < turn.bot.settings.most_attempts:
        turn.enter(State.QUEUED)
    else:
        stage_results.cut_short(turn, failures.runners_lost(made, cause))
