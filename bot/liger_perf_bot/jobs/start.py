"""Turns a command into a job, at pinned commits."""

import secrets
import time
from dataclasses import dataclass, replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from liger_perf_bot.config.repository import Policy, Rules
from liger_perf_bot.context import Bot
from liger_perf_bot.github.repo import Head, Repo
from liger_perf_bot.inbox.commands import BENCH, Start
from liger_perf_bot.inbox.events import InRepository
from liger_perf_bot.jobs import checkpoints, commit_ranges
from liger_perf_bot.jobs.transaction import Turn
from liger_perf_bot.messages import bench, command_errors
from liger_perf_bot.outbox import bench_verdicts, report_links, writes
from liger_perf_bot.store.tables import Job, Origin, State, Trigger
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.bench.report import bench_message
from liger_perf_workflows.regressions.records import Bench
from liger_perf_workflows.regressions.requests import default_gpu
from liger_perf_workflows.request import Request, Span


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
    span: Span | None = None
    # For a `bench` that needs no runner.
    result: Bench | None = None

    @property
    def head(self) -> str:
        return self.span.head if self.span else self.commit


def again(job: Job, rules: Rules) -> Start:
    """The job's command, for the latest commit. The budget may have been lowered since."""
    span, variants = job.request.span, min(job.request.max_variants, rules.variants)
    command = Start(job.workflow, job.request.model_copy(update={"max_variants": variants, "span": None}))
    if span and job.verdict:
        return replace(command, forced=span.forced, with_tests=span.with_tests)
    return replace(command, ends=(span.commits[0], span.head)) if span else command


def plan(bot: Bot, session: Session, occasion: Occasion, command: Start, policy: Policy) -> Plan:
    """Changes nothing. Raises `Refusal` if the job can't start."""
    rules = policy.over(bot.settings)
    planned = _pinned(bot, occasion, replace(command, request=_within_budget(command.request, rules)), policy)
    unended = Job.state.in_([state for state in State if not state.ended])
    open_jobs = session.execute(select(Job.author, Job.issue).where(unended, Job.repository == occasion.repository))
    elsewhere = sorted(issue for author, issue in open_jobs if author == occasion.author and issue != occasion.issue)
    if planned.result is None and len(elsewhere) >= rules.jobs_per_person:
        raise Refusal(command_errors.too_many_jobs(occasion.author, elsewhere, rules.jobs_per_person))
    return planned


def begin(bot: Bot, session: Session, occasion: Occasion, plan: Plan, vouches: bool) -> Turn | None:
    """None if it took no job. `vouches`: the author may let a fork's commit run by naming it."""
    asked, command, verdict = occasion.trigger is Trigger.COMMENT, plan.command, None
    if command.workflow == BENCH:
        verdict = bench_verdicts.new(session, occasion, plan.head, check_name(command, plan.policy))
    if verdict and plan.result:
        body = report_links.commits(bench_message(plan.result), occasion.repository_url, {plan.commit, plan.head})
        bench_verdicts.deliver(session, verdict, plan.result, body, asked)
        return None
    job = Job(
        **occasion.model_dump(exclude={"on_pull_request"}),
        key=secrets.token_hex(5),
        workflow=command.workflow,
        request_json=command.request.model_copy(update={"span": plan.span}).model_dump(mode="json"),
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
    turn = Turn(bot, session, job)
    # Only the whole hash names a commit: another with the same first digits is cheap to make.
    if plan.origin is Origin.FORK and not (vouches and command.sha == plan.head):
        checkpoints.ask_about_commit(turn)
    else:
        turn.queue_next_stage(None)
    return turn


def check_name(command: Start, policy: Policy) -> str:
    return bench.check_name(command.request, command.with_tests, default_gpu(policy.defaults))


def _within_budget(request: Request, rules: Rules) -> Request:
    if request.max_variants <= rules.variants:
        return request
    if "max_variants" in request.model_fields_set:
        raise Refusal(command_errors.over_the_variant_budget(rules.variants))
    return request.model_copy(update={"max_variants": rules.variants})


def _pinned(bot: Bot, occasion: Occasion, command: Start, policy: Policy) -> Plan:
    repo, branch = bot.repo(occasion), occasion.default_branch
    if command.ends:
        if command.sha:
            raise Refusal(command_errors.sha_in_a_bisection())
        span = commit_ranges.to_bisect(repo, *command.ends, branch)
        return Plan(command, policy, Origin.DEFAULT_BRANCH, branch, span.commits[0], span)
    if not occasion.on_pull_request:
        if command.workflow == BENCH:
            raise Refusal(command_errors.bench_outside_a_pull_request())
        if command.sha:
            raise Refusal(command_errors.sha_outside_a_pull_request())
        return Plan(command, policy, Origin.DEFAULT_BRANCH, branch, commit_ranges.tip(repo, branch))
    head = _open_head(repo, occasion.issue, command.sha)
    origin = Origin.FORK if head.in_fork else Origin.PULL_REQUEST
    if command.workflow != BENCH:
        return Plan(command, policy, origin, head.branch, head.commit)
    changed = commit_ranges.against_base(repo, head)
    span = Span(commits=[changed.merge_base, head.commit], forced=command.forced, with_tests=command.with_tests)
    span = span.model_copy(update={"exempt": list(policy.bench_ignore)})
    span, result = commit_ranges.to_bench(bot, occasion, span, changed.paths, command.request.kernels)
    return Plan(command, policy, origin, head.base_branch, changed.merge_base, span, result)


def _open_head(repo: Repo, number: int, named: str | None) -> Head:
    head = repo.pull_request_head(number)
    if not head.is_open:
        raise Refusal(command_errors.pull_request_closed())
    if named and not head.commit.startswith(named):
        raise Refusal(command_errors.head_is_elsewhere(named, head.commit))
    return head
