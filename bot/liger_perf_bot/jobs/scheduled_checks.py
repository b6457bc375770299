"""Starts a schedule's check, and turns what it found into issues."""

from collections.abc import Callable

from sqlalchemy.orm import Session

from liger_perf_bot.config import cron
from liger_perf_bot.config.repository import Policy, find_policy
from liger_perf_bot.context import Bot
from liger_perf_bot.github import commits, issues
from liger_perf_bot.inbox import renames
from liger_perf_bot.inbox.commands import Start
from liger_perf_bot.inbox.events import Comment, InRepository
from liger_perf_bot.jobs import schedules
from liger_perf_bot.jobs.commits import commit_ranges
from liger_perf_bot.jobs.start import Occasion, Plan, begin
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.messages import checks, failures
from liger_perf_bot.outbox import regression_issues, report_links, writes
from liger_perf_bot.outbox.regression_issues import Tracker
from liger_perf_bot.page_access import links
from liger_perf_bot.store.database import latest_job
from liger_perf_bot.store.tables import Origin, Schedule, State, Trigger
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.records import Check, Regression, Status
from liger_perf_workflows.regressions.requests import KernelsRequest, parse_watched_steps
from liger_perf_workflows.regressions.workflows import CHECK
from liger_perf_workflows.workflow import Outcome
from liger_perf_workflows.workspace import Workspace

# No login looks like this, so checks take their turns in the queue as one person.
AUTHOR = "(schedule)"
_MOST_REGRESSIONS = 100
_LARGEST_WATCH = 2 * 2**20


def start(bot: Bot, session: Session, schedule: Schedule) -> None:
    if schedule.next_at > bot.calendar():
        return  # Another replica came first.
    # A rename's webhook may have been lost, and the check would report its branch as gone.
    renames.follow_all(bot.store, bot.github)
    session.refresh(schedule, [*InRepository.model_fields, "branch"])
    if not bot.serves(schedule.repository):
        schedule.due_at = None
        return
    # Now, since a failure is reported where GitHub can't be asked.
    Tracker(session, schedule).catch_up_on_troubles(bot.repo(schedule))
    try:
        _queue(bot, session, schedule)
    except Refusal as refusal:
        fail_to_start(bot, session, schedule, str(refusal))


def _queue(bot: Bot, session: Session, schedule: Schedule) -> None:
    repo = bot.repo(schedule)
    policy = find_policy(repo.file)
    if (entry := policy.checks(schedule.default_branch).get((schedule.branch, schedule.family))) is None:
        schedule.due_at = None
        return
    # From now, so that all the times that were missed make one check.
    schedule.crons, schedule.next_at = list(entry.cron), cron.next_time(entry.cron, bot.calendar())
    span = commit_ranges.to_check(repo, schedule.branch, entry.baseline, schedule.watch)
    schedule.watch_json = span.watch.model_dump(mode="json")
    steps = parse_watched_steps(entry.steps)
    command = Start(
        CHECK.name, KernelsRequest(kernels=list(entry.kernels), steps=steps, gpu=schedule.family, span=span)
    )
    place = {name: getattr(schedule, name) for name in InRepository.model_fields}
    occasion = Occasion(**place, trigger=Trigger.SCHEDULE, issue=schedule.issue, author=AUTHOR)
    plan = Plan(command, policy, Origin.DEFAULT_BRANCH, schedule.branch, span.head)
    begin(bot, session, occasion, plan, vouches=False)


def fail_to_start(bot: Bot, session: Session, schedule: Schedule, cause: str) -> None:
    schedule.next_at, schedule.tries = cron.next_time(schedule.crons, bot.calendar()), 0
    Tracker(session, schedule).report_failure(cause)


def conclude(transaction: Transaction, outcome: Outcome, workspace: Workspace, stopped_by: str | None) -> None:
    """One that was stopped keeps the kernels that it got through, or one that is too long would never end."""
    schedule, request, result = transaction.schedule, transaction.request, outcome.result
    assert isinstance(request, KernelsRequest) and isinstance(result, Check)
    _check_against(request, result)
    before = schedule.watch
    watch = result.watch.with_acceptances(request.pinned.watch, before)
    schedule.watch_json = watch.model_dump(mode="json")
    its_issues, still_open = Tracker(transaction.session, schedule), {each.key for each in watch.open}
    transaction.job.regressions = sorted(still_open)
    for regression in {each.key: each for each in result.regressions}.values():
        if regression.key in still_open or regression.status is Status.RECOVERED:
            _report(transaction, its_issues, regression, result, workspace)
    for gone in (each for each in before.open if each.key not in still_open):
        its_issues.close(
            gone.key, _fit(transaction, checks.no_longer_comparable(gone.kernel, result.head)), "not_planned"
        )
    _report_troubles(transaction, its_issues, result)
    its_issues.open_those_refused()
    if stopped_by is not None:
        transaction.fail(failures.check_cut_short(stopped_by, result.unreached))
    else:
        its_issues.close(regression_issues.FAILURE, _fit(transaction, checks.trouble_over(result.head)))
        transaction.enter(State.DONE)


def run_now(bot: Bot, session: Session, comment: Comment, policy: Policy) -> str:
    """On one of a check's issues, that check alone."""
    in_force, issue = (
        schedules.follow(bot, session, comment, lambda: policy),
        regression_issues.issue_of(session, comment),
    )
    chosen = [issue.schedule] if issue and issue.schedule in in_force else in_force
    for schedule in chosen:
        schedule.next_at = min(schedule.next_at, bot.calendar())
    return checks.checks_asked_for(chosen) if chosen else checks.no_schedule()


def status(bot: Bot, session: Session, comment: Comment, may_command: Callable[[], bool]) -> str | None:
    """None if there is nothing to tell. A link may hold a key, so others get one only where one was posted before."""
    issue = regression_issues.issue_of(session, comment)
    shown = [issue.schedule] if issue else schedules.in_force(session, comment)
    if not (shown and (issue or may_command())):
        return None
    jobs = [latest_job(session, each.repository, each.issue) for each in shown]
    rows = [(each, job, links.job_page(bot, job) if job else None) for each, job in zip(shown, jobs, strict=True)]
    return checks.where_checks_stand(rows)


def accept(session: Session, comment: Comment) -> str | None:
    """It takes the kernel as it was last measured, and so closes all of that kernel's issues."""
    if (issue := regression_issues.issue_of(session, comment)) is None:
        return checks.nothing_to_accept()
    schedule, watch = issue.schedule, issue.schedule.watch
    kernel = next((each.kernel for each in watch.open if each.key == issue.key), None)
    if kernel is None or kernel not in watch.checked:
        return checks.nothing_to_accept()
    schedule.watch_json, commit = watch.accepting(kernel).model_dump(mode="json"), watch.checked[kernel]
    why = report_links.commits(checks.accepted(comment.author, kernel, commit), comment.repository_url, [commit])
    for each in watch.open:
        if each.kernel == kernel:
            Tracker(session, schedule).close(each.key, why, "not_planned")
    return None


def _check_against(request: KernelsRequest, result: Check) -> None:
    """The next check runs the watch's commits as trusted code, and a runner wrote it."""
    span, reach = request.pinned, request.other_commits
    culprits = {each.culprit for each in (*result.regressions, *result.watch.open)}
    known_culprits = reach | {each.culprit for each in span.watch.open}
    kept = result.head == span.head and result.watch.baseline == span.watch.baseline
    if not (kept and result.watch.commits <= reach and culprits <= known_culprits):
        raise Refusal(failures.other_commits())
    if len(result.regressions) > _MOST_REGRESSIONS:
        raise Refusal(failures.too_many_regressions(_MOST_REGRESSIONS))
    if len(result.watch.model_dump_json()) > _LARGEST_WATCH:
        raise Refusal(failures.watch_too_large(_LARGEST_WATCH))


def _report(
    transaction: Transaction, its_issues: Tracker, regression: Regression, result: Check, workspace: Workspace
) -> None:
    session, job, schedule, repo = (
        transaction.session,
        transaction.job,
        its_issues.schedule,
        transaction.bot.repo(transaction.job),
    )
    linked, earlier = (
        report_links.linker(session, job, transaction.request, workspace, [regression.plot]),
        its_issues.find(regression.key),
    )
    if regression.status is Status.RECOVERED:
        why = linked(checks.latest(regression, result, schedule))
        its_issues.close(regression.key, writes.fitted(session, job, why))
        return
    why = linked(checks.reopened(regression, result.head))
    number = earlier.opening.github_id if earlier and earlier.is_open else None
    # A merged fix closes its issue, whether it worked or not.
    if earlier and number and issues.fate(repo, number) is issues.Fate.DONE:
        its_issues.reopen(earlier, why)
    if regression.status is Status.NEW:
        subject = commits.subject(repo, regression.culprit)
        finding = body = writes.fitted(session, job, linked(checks.finding(regression, subject, result, schedule)))
    else:
        finding = earlier.finding if earlier else ""
        latest = linked(checks.latest(regression, result, schedule))
        body = writes.fitted(session, job, checks.with_first_finding(latest, finding))
    history = None if regression.kernel in result.steps else links.kernel_page(transaction.bot, job, regression.kernel)
    body = checks.with_next_steps(body, regression.kernel, history)
    its_issues.report(regression.key, checks.regression_title(regression, schedule), body, why).finding = finding


def _report_troubles(transaction: Transaction, its_issues: Tracker, result: Check) -> None:
    schedule = its_issues.schedule
    if result.obstacles:
        title, body = checks.obstacles_title(schedule), checks.obstacles(result.obstacles, schedule)
        its_issues.report(regression_issues.OBSTACLES, title, _fit(transaction, body), checks.trouble_again())
    elif not result.unreached:
        its_issues.close(regression_issues.OBSTACLES, _fit(transaction, checks.trouble_over(result.head)))
    if result.shifts:
        title, body = checks.toolchain_title(result, schedule), checks.toolchain_shift(result, schedule)
        its_issues.report(f"toolchain {transaction.job.key}", title, _fit(transaction, body), checks.trouble_again())


def _fit(transaction: Transaction, body: str) -> str:
    job = transaction.job
    return writes.fitted(transaction.session, job, report_links.commits(body, job.repository_url, [job.commit]))
