"""Starts a stage's runner and watches it."""

import hashlib
import secrets
import time

from sqlalchemy import update
from sqlalchemy.orm import Session

from liger_perf_bot.context import Bot
from liger_perf_bot.jobs import stage_results, write_pace
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.launchers import RunnerStart, Slot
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
    if not bot.serves(job.repository):
        raise Refusal(command_errors.not_served(job.repository))
    taken = queue.taken_slots(session)
    return next((slot for slot in bot.launcher.slots(job.family, bot.rules_of(job)) if slot.name not in taken), None)


def wait_in_line(transaction: Transaction) -> None:
    if transaction.overdue:
        stage_results.cut_short(transaction, failures.no_runner_in_time(transaction.bot.settings.queue_seconds))
    else:
        transaction.job.due_at = transaction.job.deadline


def launch(transaction: Transaction) -> None:
    job, settings, launcher = transaction.job, transaction.bot.settings, transaction.bot.launcher
    if job.state is not State.QUEUED or (slot := free_slot(transaction.bot, transaction.session, job)) is None:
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
    launcher.order(transaction.session, job, slot, transaction.rules)
    transaction.enter(State.RUNNING)
    job.due_at = now + _TICKS_BETWEEN_LOOKS * settings.tick_seconds
    # The runner must find its attempt. If the bot dies before the launch, the lease runs out.
    transaction.session.commit()
    try:
        launcher.start(RunnerStart(attempt.name, slot, settings.runner_url, ticket))
    except OSError as error:
        _lose(transaction, failures.runner_not_started(error))


def wake(bot: Bot, job_id: int) -> None:
    with bot.store.engine.begin() as connection:
        connection.execute(update(Job).where(Job.id == job_id, Job.state == State.RUNNING).values(due_at=time.time()))
    bot.new_steps.set()


def watch(transaction: Transaction) -> None:
    bot, job, attempt, now = transaction.bot, transaction.job, transaction.job.attempt, time.time()
    job.due_at = now + _TICKS_BETWEEN_LOOKS * bot.settings.tick_seconds
    if attempt.ending is Ending.FINISHED:
        stage_results.conclude(transaction)
    elif attempt.ending:
        cause = attempt.cause or ""
        stage_results.cut_short(
            transaction, cause if attempt.ending is Ending.REFUSED else failures.runner_crashed(cause)
        )
    elif attempt.death:
        _lose(transaction, attempt.death)
    elif attempt.lease_until < now and not _runners_were_cut_off(bot):
        waited = bot.settings.lease_seconds + (0 if attempt.claimed_at else bot.launcher.wait_seconds)
        _lose(transaction, failures.runner_silent(waited) if attempt.claimed_at else failures.runner_never_came(waited))
    elif _is_too_slow(transaction):
        stage_results.cut_short(transaction, failures.stage_too_slow(transaction.rules.stage_seconds))
    elif not bot.github.is_limited and (death := bot.launcher.check(bot.repo(job), job)):
        _lose(transaction, death)
    elif job.status_at + bot.settings.status_seconds < now and write_pace.has_writes_to_spare(bot):
        transaction.show_status()


def _runners_were_cut_off(bot: Bot) -> bool:
    return time.time() - bot.reachable_since < min(bot.settings.lease_seconds, _LONGEST_GRACE_SECONDS)


def _is_too_slow(transaction: Transaction) -> bool:
    claimed_at = transaction.job.attempt.claimed_at
    return transaction.overdue or (
        claimed_at is not None and claimed_at + transaction.rules.stage_seconds < time.time()
    )


def _lose(transaction: Transaction, cause: str) -> None:
    transaction.job.attempt.cause = cause
    made = sum(not attempt.excused for attempt in transaction.job.stage.attempts)
    if made < transaction.bot.settings.most_attempts:
        transaction.enter(State.QUEUED)
    else:
        stage_results.cut_short(transaction, failures.runners_lost(made, cause))
