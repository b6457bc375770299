"""Turns a command into a job, at a pinned commit."""

import secrets
import time
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from liger_perf_bot import outbox
from liger_perf_bot.bot import Bot
from liger_perf_bot.commands import Start
from liger_perf_bot.handlers import checkpoints
from liger_perf_bot.handlers.turn import Turn
from liger_perf_bot.inbox import Comment
from liger_perf_bot.messages import causes, problems
from liger_perf_bot.policy import Policy, Rules
from liger_perf_bot.store.tables import Job, Origin, State
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Request


@dataclass(frozen=True)
class Plan:
    command: Start
    request: Request
    policy: Policy
    origin: Origin
    branch: str
    commit: str


def plan(bot: Bot, session: Session, comment: Comment, command: Start, policy: Policy) -> Plan:
    """Changes nothing. Raises `Refusal` if the job can't start."""
    rules = policy.over(bot.settings)
    request = _within_budget(command.request, rules)
    unended = Job.state.in_([state for state in State if not state.ended])
    open_jobs = session.execute(select(Job.author, Job.issue).where(unended, Job.repository == comment.repository))
    elsewhere = sorted(issue for author, issue in open_jobs if author == comment.author and issue != comment.issue)
    if len(elsewhere) >= rules.jobs_per_person:
        raise Refusal(problems.too_many_jobs(comment.author, elsewhere, rules.jobs_per_person))
    return Plan(command, request, policy, *_source(bot, comment, command.sha))


def begin(bot: Bot, session: Session, comment: Comment, plan: Plan, by_approver: bool) -> Turn:
    job = Job(
        key=secrets.token_hex(5),
        installation=comment.installation,
        repository=comment.repository,
        repository_id=comment.repository_id,
        repository_url=comment.repository_url,
        default_branch=comment.default_branch,
        issue=comment.issue,
        comment=comment.id,
        author=comment.author,
        workflow=plan.command.workflow,
        request_json=plan.request.model_dump(mode="json"),
        policy_json=plan.policy.model_dump(mode="json", exclude_defaults=True),
        origin=plan.origin,
        base_branch=plan.branch,
        commit=plan.commit,
        family=plan.request.gpu,
        fence=0,
        status=outbox.comment(session, comment, ""),
        status_at=time.time(),
    )
    session.add(job)
    turn = Turn(bot, session, job)
    # Only the whole hash names a commit: another with the same first digits is cheap to make.
    if plan.origin is Origin.FORK and not (by_approver and plan.command.sha == plan.commit):
        checkpoints.ask_about_commit(turn)
    else:
        turn.queue_next_stage(None)
    return turn


def _within_budget(request: Request, rules: Rules) -> Request:
    if request.max_variants <= rules.variants:
        return request
    if "max_variants" in request.model_fields_set:
        raise Refusal(problems.over_the_variant_budget(rules.variants))
    return request.model_copy(update={"max_variants": rules.variants})


def _source(bot: Bot, comment: Comment, named: str | None) -> tuple[Origin, str, str]:
    repo = bot.repo(comment)
    if comment.pull_request is None:
        if named:
            raise Refusal(problems.sha_outside_a_pull_request())
        if commit := repo.head(comment.default_branch):
            return Origin.DEFAULT_BRANCH, comment.default_branch, commit
        raise Refusal(causes.no_branch(comment.default_branch))
    head = repo.pull_request_head(comment.issue)
    if not head.is_open:
        raise Refusal(problems.pull_request_closed())
    if named and not head.commit.startswith(named):
        raise Refusal(problems.head_is_elsewhere(named, head.commit))
    return Origin.FORK if head.in_fork else Origin.PULL_REQUEST, head.branch, head.commit
