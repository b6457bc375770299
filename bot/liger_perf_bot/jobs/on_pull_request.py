"""Follows a pull request: judges its pushes where the settings ask for that, and marks what they make stale."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from liger_perf_bot.config.repository import Policy, find_policy
from liger_perf_bot.context import Bot
from liger_perf_bot.github.repo import Head, Repo
from liger_perf_bot.inbox.commands import Start
from liger_perf_bot.inbox.events import Comment, PullChange, Rerun
from liger_perf_bot.jobs import start, threads
from liger_perf_bot.jobs.commits.commit_ranges import present_base
from liger_perf_bot.jobs.start import Occasion
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.messages import answers, bench, command_errors, failures, progress
from liger_perf_bot.outbox import bench_verdicts, writes
from liger_perf_bot.store.tables import Job, PullVerdict, State, Trigger, Write
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.requests import BenchRequest
from liger_perf_workflows.regressions.workflows import BENCH
from liger_perf_workflows.workflow import CheckRun


def follow(bot: Bot, session: Session, change: PullChange, held: ExitStack) -> None:
    if not bot.serves(change.repository):
        return
    repo, transaction = bot.repo(change), threads.latest_transaction(bot, session, change, held)
    is_at_work = transaction and not (transaction.job.state.ended or transaction.job.verdict)
    if transaction and is_at_work and change.action == "closed" and not repo.pull_request_head(change.issue).is_open:
        threads.stop(transaction, progress.closed())
    standing = [each for each in bench_verdicts.in_thread(session, change) if not each.replaced_by]
    policy = _policy_that_judges(bot, repo, change)
    if not (standing or policy):
        return
    # Deliveries come late and out of order, so only GitHub knows where the head is.
    head = repo.pull_request_head(change.issue)
    if change.former_base:
        _withdraw_for_another_base(session, transaction, standing, head, present_base(repo, head))
    unended = transaction if transaction and not transaction.job.state.ended else None
    judges = policy is not None and _is_to_be_judged(change, head, policy, standing, unended)
    in_the_way = unended.job if unended and not unended.job.verdict else None
    for verdict in standing:
        if verdict.head != head.commit:
            bench_verdicts.mark_stale(session, verdict, head.commit, judged_again=judges and not in_the_way)
            if verdict.job and verdict.job.state.ended:
                Transaction(bot, session, verdict.job).show_status()
    if unended and unended.job.verdict:
        _stop_if_superseded(unended, unended.job.verdict, head, judges)
    if policy and judges:
        _judge_unasked(bot, session, change, policy, in_the_way)


def rerun(bot: Bot, session: Session, request: Rerun, held: ExitStack) -> None:
    meant = Write.github_id == request.check_run if request.check_run else PullVerdict.head == request.commit
    its = select(PullVerdict).join(PullVerdict.check_run).where(PullVerdict.repository == request.repository, meant)
    # A thread has one job at a time, so of a commit's runs it is the widest, which has the shortest name.
    verdict = session.scalars(its.order_by(func.length(PullVerdict.name), PullVerdict.id.desc())).first()
    if verdict is None or not bot.serves(request.repository):
        return
    repo, transaction = bot.repo(request), threads.latest_transaction(bot, session, verdict, held)
    try:
        policy = find_policy(repo.file)
    except Refusal as mistakes:
        writes.comment(session, verdict, answers.mistaken_settings(str(mistakes)))
        return
    rules, role = policy.over(bot.settings), repo.role(request.sender)
    if not rules.commanders.include(request.sender, role):
        writes.comment(session, verdict, answers.not_allowed(request.sender, role, "start", rules.commanders))
    elif verdict.replaced_by:
        writes.comment(session, verdict, bench.rerun_of_an_old_head(verdict.head))
    elif transaction and not transaction.job.state.ended:
        writes.comment(session, verdict, answers.busy(transaction.job, transaction.request))
    else:
        command = start.again(bot, verdict.job, rules) if verdict.job else _whole_bench(policy, verdict.head)
        occasion = _occasion(request, verdict.issue, request.sender)
        try:
            plan = start.plan(bot, session, occasion, replace(command, sha=verdict.head), policy)
        except Refusal as refusal:
            writes.comment(session, verdict, answers.not_handled(str(refusal)))
        else:
            # A button doesn't show that its user has read a fork's commit.
            start.begin(bot, session, occasion, plan, vouches=False)


def accept(bot: Bot, session: Session, comment: Comment) -> str | None:
    """Only what its author can have read: a verdict on today's head, posted before the comment."""
    head = bot.repo(comment).pull_request_head(comment.issue).commit
    latest = {each.name: each for each in bench_verdicts.in_thread(session, comment) if each.head == head}
    waiting = [each for each in latest.values() if each.body and bench.awaits_acceptance(each.title)]
    seen = [each for each in waiting if each.comment and (each.comment.github_id or comment.id) < comment.id]
    for verdict in seen:
        bench_verdicts.accept(session, verdict, comment.author)
    return None if seen else bench.nothing_to_accept()


def conclude(transaction: Transaction, verdict: PullVerdict, result: CheckRun, message: str) -> None:
    job = transaction.job
    if (result.base, result.head) != (job.commit, verdict.head):
        raise Refusal(failures.other_commits())
    # The push's webhook may be lost, or still on its way.
    head = transaction.bot.repo(job).pull_request_head(job.issue).commit
    verdict.replaced_by = None if head == verdict.head else head
    body = writes.fitted(transaction.session, job, message)
    bench_verdicts.deliver(transaction.session, verdict, result, body, asked=job.trigger is Trigger.COMMENT)
    transaction.enter(State.DONE)


def _withdraw_for_another_base(
    session: Session, transaction: Transaction | None, standing: list[PullVerdict], head: Head, base: str | None
) -> None:
    for verdict in (each for each in standing if each.head == head.commit and each.base != base):
        if verdict.body:
            bench_verdicts.withdraw(session, verdict)
        elif transaction and transaction.job.verdict is verdict and not transaction.job.state.ended:
            threads.stop(transaction, bench.of_another_base("")[1])


def _policy_that_judges(bot: Bot, repo: Repo, change: PullChange) -> Policy | None:
    """The settings, if they trust both the author and whoever made this change."""
    try:
        policy = Policy() if change.action == "closed" else bot.current_policy(change)
    except Refusal:
        return None
    trusted, role_of = policy.auto_bench, cache(repo.role)
    is_on = any((trusted.roles, trusted.custom_roles, trusted.users))
    logins = change.author, change.sender
    return policy if is_on and all(trusted.include(login, role_of(login)) for login in logins) else None


def _is_to_be_judged(
    change: PullChange, head: Head, policy: Policy, standing: list[PullVerdict], unended: Transaction | None
) -> bool:
    # The sender vouches for the commit that the event names, and for no later one.
    if not head.is_open or head.is_draft or head.commit != change.head:
        return False
    if unended and unended.job.verdict and unended.job.verdict.head == head.commit:
        return False
    name = start.check_name(_every_kernel(policy), policy)
    return not any(each.body for each in standing if (each.head, each.name) == (head.commit, name))


def _judge_unasked(bot: Bot, session: Session, change: PullChange, policy: Policy, in_the_way: Job | None) -> None:
    occasion, command = _occasion(change, change.issue, change.author), _whole_bench(policy, change.head)
    try:
        if in_the_way:
            raise Refusal(command_errors.thread_has_a_job(in_the_way.workflow))
        plan = start.plan(bot, session, occasion, command, policy)
    except Refusal as refusal:
        verdict = bench_verdicts.new(session, occasion, change.head, start.check_name(_every_kernel(policy), policy))
        bench_verdicts.show_refusal(session, verdict, str(refusal))
    else:
        start.begin(bot, session, occasion, plan, vouches=True)


def _stop_if_superseded(transaction: Transaction, verdict: PullVerdict, head: Head, judged_again: bool) -> None:
    asked = transaction.job.trigger is Trigger.COMMENT
    if head.is_open and verdict.head == head.commit:
        return
    # Someone wanted this commit's figures, and the GPU is already at work on them.
    if asked and transaction.job.state is State.RUNNING and not judged_again:
        transaction.show_status()
        return
    why = bench.overtaken_by_a_push(head.commit, judged_again) if head.is_open else bench.overtaken_by_closing()
    threads.stop(transaction, why if asked else None)
    transaction.keep_ending(why)


def _whole_bench(policy: Policy, commit: str) -> Start:
    return Start(BENCH.name, _every_kernel(policy), sha=commit)


def _every_kernel(policy: Policy) -> BenchRequest:
    return BENCH.parse([], policy.defaults)


def _occasion(event: PullChange | Rerun, issue: int, author: str) -> Occasion:
    fields = event.model_dump() | {"issue": issue, "author": author}
    return Occasion(**fields, trigger=Trigger.PULL_REQUEST, on_pull_request=True)
