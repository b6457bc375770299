"""Turns a command into a job, at pinned commits."""

import secrets
import time
from dataclasses import dataclass, replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from liger_perf_bot.config.repository import Policy, Rules
from liger_perf_bot.context import Bot
from liger_perf_bot.github.repo import Head, Repo
from liger_perf_bot.inbox.commands import Start
from liger_perf_bot.inbox.events import InRepository
from liger_perf_bot.jobs import checkpoints
from liger_perf_bot.jobs.commits import commit_ranges
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.messages import bench, command_errors
from liger_perf_bot.outbox import bench_verdicts, report_links, writes
from liger_perf_bot.outbox.pull_requests import BRANCHES, Update
from liger_perf_bot.store import workspaces
from liger_perf_bot.store.tables import Job, Origin, Stage, State, Trigger
from liger_perf_workflows.options.kernel_requests import Searching
from liger_perf_workflows.options.parsing import default_gpu
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.requests import BenchRequest, BisectRequest
from liger_perf_workflows.request import Request
from liger_perf_workflows.workflow import Outcome


class Occasion(InRepository):
    """Where a job is started, and by whom."""

    trigger: Trigger
    issue: int
    author: str
    comment: int = 0
    on_pull_request: bool = False


@dataclass(frozen=True)
class Plan:
    command: Start
    policy: Policy
    origin: Origin
    branch: str
    commit: str
    # For a job that needs no runner.
    outcome: Outcome | None = None
    # For a revision.
    revises: Job | None = None
    update: Update | None = None

    @property
    def head(self) -> str:
        return self.command.request.head or self.commit


def again(bot: Bot, job: Job, rules: Rules) -> Start:
    """The job's command, for the latest commit. The budget may have been lowered since."""
    request = bot.request_of(job).again()
    if isinstance(request, Searching):
        request = request.model_copy(update={"max_variants": min(request.max_variants, rules.variants)})
    return Start(job.workflow, request)


def plan(bot: Bot, session: Session, occasion: Occasion, command: Start, policy: Policy) -> Plan:
    """Changes nothing. Raises `Refusal` if the job can't start."""
    rules = policy.over(bot.settings)
    planned = _pinned(bot, occasion, replace(command, request=_within_budget(command.request, rules)), policy)
    # Git can't have a branch and a folder of branches by one name.
    if bot.workflows[command.workflow].may_change and bot.repo(occasion).head(BRANCHES):
        raise Refusal(command_errors.branch_in_the_way(BRANCHES))
    if planned.outcome is None:
        check_room(session, occasion, rules)
    return planned


def check_room(session: Session, occasion: Occasion, rules: Rules) -> None:
    unended = Job.state.in_([state for state in State if not state.ended])
    open_jobs = session.execute(select(Job.author, Job.issue).where(unended, Job.repository == occasion.repository))
    elsewhere = sorted(issue for author, issue in open_jobs if author == occasion.author and issue != occasion.issue)
    if len(elsewhere) >= rules.jobs_per_person:
        raise Refusal(command_errors.too_many_jobs(occasion.author, elsewhere, rules.jobs_per_person))


def begin(bot: Bot, session: Session, occasion: Occasion, plan: Plan, vouches: bool) -> Transaction | None:
    """None if it took no job. `vouches`: the author may let a fork's commit run by naming it."""
    asked, command, verdict = occasion.trigger is Trigger.COMMENT, plan.command, None
    if isinstance(command.request, BenchRequest):
        verdict = bench_verdicts.new(
            session, occasion, plan.head, check_name(command.request, plan.policy), plan.commit
        )
    if verdict and plan.outcome and plan.outcome.check_run:
        body = report_links.commits(plan.outcome.message, occasion.repository_url, {plan.commit, plan.head})
        bench_verdicts.deliver(session, verdict, plan.outcome.check_run, body, asked)
        return None
    job = Job(
        **occasion.model_dump(exclude={"on_pull_request"}),
        key=secrets.token_hex(5),
        workflow=command.workflow,
        request_json=command.request.model_dump(mode="json"),
        policy_json=plan.policy.model_dump(mode="json", exclude_defaults=True),
        origin=plan.origin,
        base_branch=plan.branch,
        commit=plan.commit,
        family=command.request.gpu,
        fence=0,
        status=writes.comment(session, occasion, "") if asked else writes.unposted_comment(session, occasion),
        status_at=time.time(),
        verdict=verdict,
    )
    session.add(job)
    transaction = Transaction(bot, session, job)
    if plan.revises:
        _go_on_from(transaction, plan.revises, plan.update)
    # Only the whole hash names a commit: another with the same first digits is cheap to make.
    elif plan.origin is Origin.FORK and not (vouches and command.sha == plan.head):
        checkpoints.ask_about_commit(transaction)
    else:
        transaction.queue_next_stage(None)
    return transaction


def _go_on_from(transaction: Transaction, earlier: Job, update: Update | None) -> None:
    job, workflow = transaction.job, transaction.workflow
    assert workflow.revising is not None
    job.revised_job_id, job.family, job.updated_pull = (
        earlier.id,
        earlier.family,
        update.model_dump() if update else None,
    )
    names = [each.name for each in workflow.stages]
    done = names[: names.index(workflow.revising.stage)]
    job.stages = [Stage(position=position, name=name, report="") for position, name in enumerate(done)]
    transaction.queue_next_stage(None)
    workspaces.hand_on(transaction.session, earlier, job)


def check_name(request: BenchRequest, policy: Policy) -> str:
    return bench.check_name(request, default_gpu(policy.defaults))


def _within_budget(request: Request, rules: Rules) -> Request:
    if not isinstance(request, Searching) or request.max_variants <= rules.variants:
        return request
    if "max_variants" in request.model_fields_set:
        raise Refusal(command_errors.over_the_variant_budget(rules.variants))
    return request.model_copy(update={"max_variants": rules.variants})


def _pinned(bot: Bot, occasion: Occasion, command: Start, policy: Policy) -> Plan:
    repo, branch, request = bot.repo(occasion), occasion.default_branch, command.request
    if isinstance(request, BisectRequest):
        if command.sha:
            raise Refusal(command_errors.sha_in_a_bisection())
        span = commit_ranges.to_bisect(repo, request.good, request.bad, branch)
        return Plan(
            replace(command, request=request.over(span)), policy, Origin.DEFAULT_BRANCH, branch, span.commits[0]
        )
    if not occasion.on_pull_request:
        if isinstance(request, BenchRequest):
            raise Refusal(command_errors.bench_outside_a_pull_request())
        if command.sha:
            raise Refusal(command_errors.sha_outside_a_pull_request())
        return Plan(command, policy, Origin.DEFAULT_BRANCH, branch, commit_ranges.tip(repo, branch))
    head = _open_head(repo, occasion.issue, command.sha)
    origin = Origin.FORK if head.in_fork else Origin.PULL_REQUEST
    if not isinstance(request, BenchRequest):
        return Plan(command, policy, origin, head.branch, head.commit)
    request, outcome = commit_ranges.to_bench(bot, occasion, request, head, policy.bench_ignore)
    return Plan(replace(command, request=request), policy, origin, head.base_branch, request.pinned.commits[0], outcome)


def _open_head(repo: Repo, number: int, named: str | None) -> Head:
    head = repo.pull_request_head(number)
    if not head.is_open:
        raise Refusal(command_errors.pull_request_closed())
    if named and not head.commit.startswith(named):
        raise Refusal(command_errors.head_is_elsewhere(named, head.commit))
    return head
