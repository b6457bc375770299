"""Plans the job that a revision starts: at the same commit, from the workspace of the job that it revises."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from liger_perf_bot.config.repository import Policy
from liger_perf_bot.context import Bot
from liger_perf_bot.github.reviews import Remark
from liger_perf_bot.inbox.commands import Start
from liger_perf_bot.inbox.events import Comment
from liger_perf_bot.jobs import checkpoints, revisions
from liger_perf_bot.jobs.start import Plan
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.messages import command_errors, failures, progress
from liger_perf_bot.outbox.pull_requests import Update, first_difference
from liger_perf_bot.store import workspaces
from liger_perf_bot.store.tables import Job, OpenedPullRequest
from liger_perf_workflows.record import Refusal


def own_pull_request(session: Session, comment: Comment) -> OpenedPullRequest | None:
    """As the last job that pushed to it left it."""
    here = Job.repository_id == comment.repository_id, OpenedPullRequest.number == comment.issue
    return session.scalars(
        select(OpenedPullRequest).join(Job).where(*here).order_by(OpenedPullRequest.id.desc())
    ).first()


def plan(
    bot: Bot, session: Session, comment: Comment, earlier: Transaction | None, remarks: Sequence[Remark], policy: Policy
) -> tuple[Plan, str]:
    """And what the thread is told. It changes nothing."""
    if earlier and earlier.job.stage.position >= 0 and checkpoints.seen_by(earlier, comment.id):
        source, update = earlier, _update_of(earlier.job)
    elif opened := own_pull_request(session, comment):
        source = Transaction(bot, session, opened.job)
        update = _as_it_stands(source, opened)
    else:
        raise Refusal(command_errors.nothing_to_revise())
    revision, is_partial = revisions.read(source, comment.author, remarks, update.part if update else "")
    command = Start(source.job.workflow, source.request.revised(revision))
    return _going_on(source, command, policy, update), progress.revising(revision, is_partial)


def again(source: Transaction, comment: Comment, policy: Policy) -> Plan:
    """For a job that was to update the thread's pull request."""
    opened = own_pull_request(source.session, comment)
    assert opened is not None
    update = _as_it_stands(Transaction(source.bot, source.session, opened.job), opened)
    return _going_on(source, Start(source.job.workflow, source.request), policy, update)


def _going_on(source: Transaction, command: Start, policy: Policy, update: Update | None) -> Plan:
    job = _unpruned(source.job)
    return Plan(command, policy, job.origin, job.base_branch, job.commit, revises=job, update=update)


def _update_of(job: Job) -> Update | None:
    return Update.model_validate(job.updated_pull) if job.updated_pull else None


def _unpruned(job: Job) -> Job:
    if job.state.ended and job.prune_at is None:
        raise Refusal(command_errors.workspace_pruned())
    return job


def _as_it_stands(source: Transaction, opened: OpenedPullRequest) -> Update:
    repo = source.bot.repo(job := _unpruned(source.job))
    if not (head := repo.pull_request_head(opened.number)).is_open:
        raise Refusal(command_errors.pull_request_closed())
    with workspaces.scratch_workspace(source.session, job) as workspace:
        outcome = source.workflow.stages[-1].conclude(source.request, workspace)
    (patch,) = (each.patch for each in outcome.pull_requests if each.part == opened.part)
    if path := first_difference(repo, patch, head.commit):
        raise Refusal(failures.changed_on_the_branch(path))
    written = {name: getattr(opened, name) for name in ("number", "part", "title", "body")}
    return Update(**written, branch=head.branch, head=head.commit, paths=list(patch.files))
