"""Posts a checkpoint, and waits for someone to decide it."""

import time
from collections.abc import Sequence
from functools import cache

from liger_perf_bot.config.repository import People
from liger_perf_bot.github.repo import Reaction
from liger_perf_bot.inbox.commands import Steer, Verb
from liger_perf_bot.jobs import revisions
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.messages import answers, failures, progress
from liger_perf_bot.store.leases import Busy
from liger_perf_bot.store.tables import Checkpoint, Stage, State
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.workflow import Approval, Outcome

# A popular table must not fill its thread with answers to onlookers.
_MOST_ONLOOKERS_ANSWERED = 3
_SLOWEST_POLL_SECONDS = 120


def post(transaction: Transaction, outcome: Outcome) -> None:
    job, settings = transaction.job, transaction.bot.settings
    variants = [choice.variant for choice in outcome.choices]
    autonomous = transaction.request.autonomous and _approvers(transaction).include(
        job.author, transaction.bot.repo(job).role(job.author)
    )
    by_model = any(choice.written_by_model for choice in outcome.choices[:1])
    held = autonomous and by_model and not settings.auto_approves_model_code
    goes_on = autonomous and not held
    if goes_on:
        last_line = progress.going_on(job.author, next(iter(variants), None))
    else:
        last_line = progress.next_step(outcome.approval_starts, variants, held, bool(transaction.workflow.revising))
    choices = [
        {"variant": choice.variant, "digest": choice.patch.digest, "by_model": choice.written_by_model}
        for choice in outcome.choices
    ]
    comment = transaction.say(outcome.message, last_line)
    checkpoint = job.stage.checkpoint = Checkpoint(comment=comment, choices=choices, starts=outcome.approval_starts)
    if goes_on:
        _approve(transaction, checkpoint, job.author)
    else:
        transaction.enter(State.AWAITING_APPROVAL)


def ask_about_commit(transaction: Transaction) -> None:
    """A checkpoint before the first stage. A push can land between a command and the look-up of the head."""
    job = transaction.job
    head = job.verdict.head if job.verdict else job.commit
    question = transaction.say(progress.confirm_commit(head, f"{job.repository_url}/pull/{job.issue}/files/{head}"))
    checkpoint = Checkpoint(comment=question, choices=[], starts=progress.running_a_forks_code())
    job.stages.append(Stage(position=-1, name="confirmation", checkpoint=checkpoint))
    transaction.enter(State.AWAITING_APPROVAL)


def expire(transaction: Transaction) -> None:
    if transaction.overdue:
        transaction.end(State.EXPIRED, progress.expired(transaction.rules.checkpoint_seconds))
    else:
        transaction.job.due_at = transaction.job.deadline


def poll(transaction: Transaction) -> int | None:
    """GitHub sends no webhook for reactions. Returns the calls that cost quota, or None if it made no call."""
    job, checkpoint = transaction.job, transaction.job.stage.checkpoint
    if job.state is not State.AWAITING_APPROVAL or checkpoint is None:
        return None
    if checkpoint.comment.failure:
        raise Refusal(checkpoint.comment.failure)
    # Most decisions come soon, so an old checkpoint is looked at less often.
    slowed = min((time.time() - job.entered_at) / 200, _SLOWEST_POLL_SECONDS)
    job.poll_at = time.time() + max(transaction.bot.settings.poll_seconds, slowed)
    if checkpoint.comment.github_id is None:
        return None
    reactions = transaction.bot.repo(job).reactions(checkpoint.comment.github_id, checkpoint.etag)
    if reactions is None:
        raise Refusal(failures.checkpoint_deleted())
    checkpoint.etag = reactions.etag
    votes = [
        each for each in reactions.found if each.content in ("+1", "-1") and str(each.id) not in checkpoint.ignored
    ]
    if votes:
        _weigh(transaction, checkpoint, votes)
    return reactions.cost + len(votes) + bool(votes)


def seen_by(transaction: Transaction, comment_id: int) -> Checkpoint | None:
    """The waiting checkpoint, if it was there when that comment was written."""
    checkpoint = transaction.job.stage.checkpoint if transaction.job.state is State.AWAITING_APPROVAL else None
    posted_id = checkpoint.comment.github_id if checkpoint else None
    if checkpoint and posted_id is None and checkpoint.comment.maybe_sent and checkpoint.comment.due_at:
        # GitHub may be showing the table though its reply was lost. The outbox is about to find out.
        raise Busy
    # Comment ids grow, so a delivery that comes late can't approve a table that its author hadn't seen.
    return None if posted_id is None or comment_id < posted_id else checkpoint


def decide_by_command(transaction: Transaction, command: Steer, login: str, comment_id: int) -> str | None:
    if (checkpoint := seen_by(transaction, comment_id)) is None:
        return answers.nothing_to_decide()
    variants = [choice["variant"] for choice in checkpoint.choices]
    if command.verb is Verb.REJECT:
        about_the_reason = revisions.keep_for_a_retry(transaction, login, command.text) if command.text else ""
        transaction.end(State.REJECTED, progress.rejected(login), about_the_reason)
    elif command.variant and command.variant not in variants:
        return answers.no_such_choice(command.variant, variants)
    else:
        _approve(transaction, checkpoint, login, command.variant)
    return None


def _approvers(transaction: Transaction) -> People:
    """As of now. While the settings file has a mistake, as of the job's start."""
    try:
        return transaction.bot.current_policy(transaction.job).over(transaction.bot.settings).approvers
    except Refusal:
        return transaction.rules.approvers


def _weigh(transaction: Transaction, checkpoint: Checkpoint, reactions: Sequence[Reaction]) -> None:
    role_of, approvers = cache(transaction.bot.repo(transaction.job).role), _approvers(transaction)
    votes: dict[str, str] = {}
    for reaction in reactions:
        role = role_of(reaction.login)
        if approvers.include(reaction.login, role):
            votes.setdefault(reaction.content, reaction.login)
            continue
        onlookers = set(checkpoint.ignored.values())
        if reaction.login not in onlookers and len(onlookers) < _MOST_ONLOOKERS_ANSWERED:
            verb = Verb.APPROVE if reaction.content == "+1" else Verb.REJECT
            transaction.say(answers.not_allowed(reaction.login, role, verb, approvers))
        checkpoint.ignored = {**checkpoint.ignored, str(reaction.id): reaction.login}
    if "-1" in votes:
        transaction.end(State.REJECTED, progress.rejected(votes["-1"]))
    elif "+1" in votes:
        _approve(transaction, checkpoint, votes["+1"])


def _approve(transaction: Transaction, checkpoint: Checkpoint, login: str, variant: str | None = None) -> None:
    checkpoint.approved_by = login
    chosen = next((choice for choice in checkpoint.choices if variant in (None, choice["variant"])), None)
    approval = (
        Approval(variant=chosen["variant"], digest=chosen["digest"]) if chosen else transaction.job.stage.approval
    )
    transaction.queue_next_stage(approval)
