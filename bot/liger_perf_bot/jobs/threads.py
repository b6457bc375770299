"""Takes hold of a thread's job, for whatever has happened in the thread."""

from contextlib import ExitStack

from sqlalchemy.orm import Session

from liger_perf_bot.context import Bot
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.messages import answers
from liger_perf_bot.store import leases
from liger_perf_bot.store.database import latest_job
from liger_perf_bot.store.tables import InThread, Job, State


def latest_transaction(bot: Bot, session: Session, thread: InThread, held: ExitStack) -> Transaction | None:
    """A job that hasn't ended is leased for as long as `held` is open."""
    job = latest_job(session, thread.repository, thread.issue)
    if job and not job.state.ended:
        seconds = bot.settings.worker_lease_seconds
        lease = held.enter_context(leases.leased(bot.store, Job, job.id, seconds, early=True))
        if lease is None:
            raise leases.Busy
        job = lease.load(session, Job)
        leases.release(job)
    return Transaction(bot, session, job) if job else None


def stop(transaction: Transaction, farewell: str | None) -> str | None:
    """Returns the reason if it can't be stopped."""
    if pull_request := transaction.job.pull_request:
        if pull_request.maybe_sent:
            return answers.too_late_to_cancel()
        pull_request.due_at = None
    if farewell:
        transaction.say(farewell)
        transaction.keep_ending(farewell)
    transaction.enter(State.CANCELLED)
    return None
