"""Posts a checkpoint, and waits for someone to decide it."""

import time

from liger_perf_bot import messages
from liger_perf_bot.commands import Steer, Verb
from liger_perf_bot.github_app import Reaction
from liger_perf_bot.handlers.turn import Turn
from liger_perf_bot.store.tables import Checkpoint, State
from liger_perf_workflows.workflow import Approval, Outcome

# A popular table must not fill its thread with answers to onlookers.
_MOST_ONLOOKERS_ANSWERED = 3
_SLOWEST_POLL_SECONDS = 120


def post(turn: Turn, outcome: Outcome) -> None:
    job, settings = turn.job, turn.bot.settings
    variants = [choice.variant for choice in outcome.choices]
    autonomous = job.request.autonomous and turn.bot.repo(job).role(job.author) in settings.approver_roles
    by_model = any(choice.written_by_model for choice in outcome.choices[:1])
    held = autonomous and by_model and not settings.auto_approves_model_code
    goes_on = autonomous and not held
    if goes_on:
        last_line = messages.going_on(job.author, next(iter(variants), None))
    else:
        last_line = messages.next_step(outcome.approval_starts, variants, held)
    choices = [
        {"variant": choice.variant, "digest": choice.patch.digest, "patch": choice.patch.model_dump()}
        for choice in outcome.choices
    ]
    checkpoint = job.stage.checkpoint = Checkpoint(comment=turn.say(outcome.message, last_line), choices=choices)
    if goes_on:
        _approve(turn, checkpoint, job.author)
    else:
        turn.enter(State.AWAITING_APPROVAL)


def poll(turn: Turn) -> None:
    """GitHub sends no webhook for reactions."""
    job, settings, checkpoint = turn.job, turn.bot.settings, turn.job.stage.checkpoint
    assert checkpoint is not None
    comment = checkpoint.comment
    if turn.overdue:
        turn.end(State.EXPIRED, messages.expired(settings.checkpoint_seconds))
    elif comment.failure:
        turn.fail(comment.failure)
    elif comment.github_id:
        # Most decisions come soon, so an old checkpoint is looked at less often.
        slowed = min((time.time() - comment.created_at) / 200, _SLOWEST_POLL_SECONDS)
        job.due_at = time.time() + max(settings.poll_seconds, slowed)
        reactions, checkpoint.etag = turn.bot.repo(job).reactions(comment.github_id, checkpoint.etag)
        _weigh(turn, checkpoint, reactions)


def decide_by_command(turn: Turn, command: Steer, login: str, comment_id: int) -> str | None:
    checkpoint = turn.job.stage.checkpoint if turn.job.state is State.AWAITING_APPROVAL else None
    posted_id = checkpoint.comment.github_id if checkpoint else None
    # Comment ids grow, so a delivery that comes late can't approve a table that its author hadn't seen.
    if checkpoint is None or posted_id is None or comment_id < posted_id:
        return messages.nothing_to_decide()
    variants = [choice["variant"] for choice in checkpoint.choices]
    if command.verb is Verb.REJECT:
        turn.end(State.REJECTED, messages.rejected(login))
    elif command.variant and command.variant not in variants:
        return messages.no_such_choice(command.variant, variants)
    else:
        _approve(turn, checkpoint, login, command.variant)
    return None


def _weigh(turn: Turn, checkpoint: Checkpoint, reactions: list[Reaction]) -> None:
    repo, roles = turn.bot.repo(turn.job), turn.bot.settings.approver_roles
    votes: dict[str, str] = {}
    for reaction in reactions:
        if reaction.content not in ("+1", "-1") or str(reaction.id) in checkpoint.ignored:
            continue
        role = repo.role(reaction.login)
        if role in roles:
            votes.setdefault(reaction.content, reaction.login)
            continue
        onlookers = set(checkpoint.ignored.values())
        if reaction.login not in onlookers and len(onlookers) < _MOST_ONLOOKERS_ANSWERED:
            verb = Verb.APPROVE if reaction.content == "+1" else Verb.REJECT
            turn.say(messages.not_allowed(reaction.login, role, verb, roles))
        checkpoint.ignored = {**checkpoint.ignored, str(reaction.id): reaction.login}
    if "-1" in votes:
        turn.end(State.REJECTED, messages.rejected(votes["-1"]))
    elif "+1" in votes:
        _approve(turn, checkpoint, votes["+1"])


def _approve(turn: Turn, checkpoint: Checkpoint, login: str, variant: str | None = None) -> None:
    checkpoint.approved_by = login
    chosen = next((choice for choice in checkpoint.choices if variant in (None, choice["variant"])), None)
    approval = Approval(variant=chosen["variant"], digest=chosen["digest"]) if chosen else turn.job.stage.approval
    turn.queue_next_stage(approval)
