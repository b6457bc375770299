"""Opens a finished job's pull requests, one after another."""

import time

from sqlalchemy import select

from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.messages import failures, progress
from liger_perf_bot.outbox import pull_request_template, pull_requests, writes
from liger_perf_bot.store.base import Json
from liger_perf_bot.store.leases import Busy
from liger_perf_bot.store.tables import Job, Kind, OpenedPullRequest, Stage, State
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.workflow import PullRequest

_TICKS_BETWEEN_LOOKS = 6
_LONGEST_TITLE = 256
# Each costs a call to GitHub.
_JOBS_WITH_THE_SAME_PART = 20


def propose(transaction: Transaction, wanted: list[PullRequest]) -> None:
    if update := transaction.job.updated_pull:
        if not (wanted := [each for each in wanted if each.part == update["part"]]):
            raise Refusal(failures.part_not_published(update["part"]))
    else:
        twins, rivals = _still_open(transaction, wanted)
        links = progress.already_open({each.number: each.url for each in twins})
        if not (wanted := [each for each in wanted if all(its.part != each.part for its in twins)]):
            transaction.end(State.DONE, transaction.job.stage.report or "", links)
            return
        if twins:
            transaction.say(links)
        if urls := {its.number: its.url for its in rivals if any(its.part == each.part for each in wanted)}:
            transaction.say(progress.rivals_open(urls))
    template = pull_request_template.template_of(transaction.bot.repo(transaction.job))
    _send_first(transaction, [_proposal(transaction, each, template).model_dump() for each in wanted])


def await_pull_request(transaction: Transaction) -> None:
    job, write = transaction.job, transaction.job.pull_request
    assert write is not None
    job.due_at, later = (
        time.time() + _TICKS_BETWEEN_LOOKS * transaction.bot.settings.tick_seconds,
        write.payload.get("later"),
    )
    if write.failure and not (later or job.opened):
        transaction.fail(write.failure)
        return
    if write.failure:
        transaction.say(progress.pull_request_lost(write.payload["title"], write.failure))
    elif write.github_id and write.url:
        written = {name: write.payload.get(name, "") for name in ("part", "title", "body")}
        job.opened.append(OpenedPullRequest(number=write.github_id, url=write.url, **written))
    else:
        if transaction.overdue:
            write.due_at = write.holder = None
            transaction.fail(
                failures.publishing_too_slow(transaction.bot.settings.publish_seconds, write.payload["branch"])
            )
        return
    if later:
        _send_first(transaction, later)
    elif job.updated_pull:
        head = transaction.bot.repo(job).head(job.updated_pull["branch"])
        transaction.end(
            State.DONE, job.stage.report or "", progress.pull_request_updated(head, job.updated_pull["head"])
        )
    else:
        links = progress.pull_requests_opened({each.number: each.url for each in job.opened}, write.payload["draft"])
        transaction.end(State.DONE, job.stage.report or "", links)


def post_patch(transaction: Transaction, report: str, patch: Patch) -> None:
    """For a fork, to which the bot can't push."""
    job = transaction.job
    pull_requests.check_snapshot(transaction.bot.repo(job), patch, job.commit)
    (link,) = writes.linked_files(transaction.session, job, {"fork.patch": patch.diff.encode()}).values()
    transaction.say(report)
    transaction.end(State.DONE, progress.patch_for_a_fork(job.commit, patch.diff, link))


def _still_open(
    transaction: Transaction, wanted: list[PullRequest]
) -> tuple[list[OpenedPullRequest], list[OpenedPullRequest]]:
    """Other jobs' pull requests for the same parts: those that have the same diff now, and the others."""
    job, repo = transaction.job, transaction.bot.repo(transaction.job)
    alike = (Job.repository_id == job.repository_id, Job.base_branch == job.base_branch, Job.id != job.id)
    approved = select(Job).join(Job.stages).where(*alike, Stage.approved_digest == job.stage.approved_digest)
    # One of several pull requests can be the same though the others differ, and the approved digest with them.
    parts = OpenedPullRequest.part.in_([each.part for each in wanted if each.part])
    sharing = select(Job).where(*alike, Job.opened.any(parts)).order_by(Job.id.desc()).limit(_JOBS_WITH_THE_SAME_PART)
    others = dict.fromkeys(each for found in (approved, sharing) for each in transaction.session.scalars(found))
    if any(each.state is State.PUBLISHING for each in others):
        raise Busy
    patches = {each.part: each.patch for each in wanted}
    twins, rivals = list[OpenedPullRequest](), list[OpenedPullRequest]()
    for opened in {its.number: its for each in others for its in each.opened if its.part in patches}.values():
        if (head := repo.pull_request_head(opened.number)).is_open:
            differs = pull_requests.first_difference(repo, patches[opened.part], head.commit)
            (rivals if differs else twins).append(opened)
    return twins, rivals


def _send_first(transaction: Transaction, proposals: list[Json]) -> None:
    payload = proposals[0] | {"later": proposals[1:]}
    transaction.job.pull_request = writes.add(transaction.session, transaction.job, Kind.PULL_REQUEST, payload)
    transaction.enter(State.PUBLISHING)


def _proposal(transaction: Transaction, pull_request: PullRequest, template: str | None) -> pull_requests.Proposal:
    job = transaction.job
    body = pull_request_template.follow(template, pull_request.body) if template else pull_request.body
    return pull_requests.Proposal(
        title=pull_request.title[:_LONGEST_TITLE],
        body=writes.fitted(transaction.session, job, body),
        draft=pull_request.draft,
        patch=pull_request.patch,
        branch="-".join(
            filter(None, [f"{pull_requests.BRANCHES}/{job.workflow}", job.subject, pull_request.part, job.key])
        ),
        base_branch=job.base_branch,
        snapshot=job.commit,
        part=pull_request.part,
        update=pull_requests.Update.model_validate(job.updated_pull) if job.updated_pull else None,
    )
