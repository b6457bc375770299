"""A job with its stages and plots, and each of its variants. All is drawn from records, never a runner's Markdown."""

import re
from dataclasses import dataclass

from fastapi import Response
from markupsafe import Markup
from sqlalchemy import select

from liger_perf_bot.history import reading
from liger_perf_bot.history.recording import NONSENSE, gpu_of
from liger_perf_bot.messages import status
from liger_perf_bot.page_access import paths
from liger_perf_bot.page_access.repositories import Repository
from liger_perf_bot.pages import regressions, rendering, reports, uploads
from liger_perf_bot.pages.visit import Closed, Problem, Visit
from liger_perf_bot.store.queue import in_order
from liger_perf_bot.store.tables import Job, State
from liger_perf_workflows.judging import wording
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.request import Request
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import SearchRecord, Variant
from liger_perf_workflows.search.reports import tables
from liger_perf_workflows.search.reports.variants import verdict_on

# Repairs take nothing from a job's 64.
_MOST_VARIANTS = 200
# Comparing two files can take the square of their length.
_MOST_LINES_COMPARED = 10_000


@dataclass(frozen=True)
class _Judged:
    number: int
    variant: Variant
    verdict: Markup
    # On the job's goal. A dry run claims none.
    gain: str | None


def job(visit: Visit) -> Response:
    job, repository = _job(visit)
    upload, root = uploads.contents(visit.session, job), rendering.root_of(visit.request)
    plots_left, request = dict(upload.plots), visit.bot.request_of(job)

    def plot_for(address: str) -> str | None:
        """A report that was posted links to the bot's branch. One that wasn't still has the workspace's path."""
        for digest, name in upload.plots.items():
            if address == name or address.endswith(f"/{digest}.png?raw=true"):
                plots_left.pop(digest, None)
                return root + paths.plot(job.key, digest)
        return None

    variants: list[_Judged] | None = []
    if upload.search_record is not None:
        try:
            ranking = _ranking(request, upload.search_record)
            count = min(len(ranking.search_record.variants), _MOST_VARIANTS)
            variants = [_judged(ranking, number) for number in range(1, count + 1)]
        except NONSENSE:
            variants = None
    workflow, started = visit.bot.workflows.get(job.workflow), {stage.name for stage in job.stages}
    return visit.page(
        "job.html",
        job=job,
        repository=repository,
        head=request.head,
        options=[name if value is True else f"{name}={value}" for name, value in request.typed_options().items()],
        goal=wording.goal(request) if isinstance(request, SearchRequest) else "",
        reports={stage.name: reports.report(stage.report, plot_for) for stage in job.stages if stage.report},
        not_started=[stage.name for stage in (workflow.stages if workflow else ()) if stage.name not in started],
        place=_place(visit, job),
        why=_why(visit, job),
        regressions=regressions.of_check(visit.session, job),
        revised=visit.session.get(Job, job.revised_job_id) if job.revised_job_id else None,
        revisions=request.revisions,
        variants=variants,
        plots=plots_left,
        has_kernels=upload.has_kernels and job.state is State.DONE,
    )


def variant(visit: Visit) -> Response:
    job, repository = _job(visit)
    record, number = uploads.contents(visit.session, job).search_record, visit.request.path_params["number"]
    missing = Problem(404, "The job has no such variant", "Its page lists those that are still kept.")
    if record is None or not re.fullmatch("[1-9][0-9]{0,3}", number):
        raise missing
    try:
        ranking = _ranking(visit.bot.request_of(job), record)
        judged, count = _judged(ranking, int(number)), len(ranking.search_record.variants)
        measurements, patch = judged.variant.measurements, judged.variant.patch
        shapes = tables.before_and_after(measurements, ranking.request.scope.timed_pass) if measurements else ""
    except NONSENSE:
        raise missing from None
    lines = sum(each.old_text.count("\n") + each.new_text.count("\n") for each in patch.files.values())
    is_shown = lines <= _MOST_LINES_COMPARED and len(patch.diff) <= reports.LONGEST
    return visit.page(
        "variant.html",
        job=job,
        repository=repository,
        place=_place(visit, job),
        judged=judged,
        count=count,
        goal=wording.goal(ranking.request),
        shapes=reports.report(shapes),
        diff=reports.diff(patch.diff) if is_shown else None,
        digest=patch.digest if is_shown else None,
    )


def plot(visit: Visit) -> Response:
    job, _ = _job(visit)
    if content := uploads.plot(visit.session, job, visit.request.path_params["digest"]):
        return Response(content, media_type="image/png")
    raise Problem(404, "The job has no such plot", "Its page shows those that are still kept.")


def kernels(visit: Visit) -> Response:
    job, _ = _job(visit)
    if job.state is State.DONE and (content := uploads.kernels(visit.session, job)):
        return Response(content, headers={"Content-Disposition": "attachment"}, media_type="application/json")
    raise Problem(404, "The job has no kernel for the registry", "It has one once it is done, and until it is pruned.")


def _job(visit: Visit) -> tuple[Job, Repository]:
    job = visit.session.scalar(select(Job).where(Job.key == visit.request.path_params["key"]))
    if job is None:
        raise Closed
    return job, visit.repository(lambda each: each.id == job.repository_id)


def _place(visit: Visit, job: Job) -> reading.Place | None:
    """Where the history has the job's kernel, on its own branch and GPU."""
    places = reading.places(visit.session, job.repository_id, job.subject)
    return next((each for each in places if each.branch == job.base_branch and gpu_of(job) in (None, each.gpu)), None)


def _why(visit: Visit, job: Job) -> Markup | None:
    """Why it waits, or was stopped."""
    if job.state is State.QUEUED:
        place = next((each.place for each in in_order(visit.session) if each.id == job.id), None)
        return reports.inline(status.why_queued(job, place))
    if job.state is State.AWAITING_APPROVAL and job.stage.checkpoint:
        return reports.inline(status.why_waiting(job.stage.checkpoint.starts))
    return reports.inline(job.ending) if job.ending and job.state is not State.DONE else None


def _ranking(request: Request, record: bytes) -> Ranking:
    if not isinstance(request, SearchRequest):
        raise ValueError("The job has no search.")
    return Ranking(request, SearchRecord.model_validate_json(record))


def _judged(ranking: Ranking, number: int) -> _Judged:
    variant = ranking.search_record.variants[number - 1]
    is_timed = ranking.in_regime(variant.measurements) and not ranking.search_record.machine.simulated
    gain = wording.times_with_interval(ranking.gain(variant.measurements)) if is_timed else None
    # Until the search ends, a later variant may still win.
    is_ahead = ranking.search_record.stop is None and variant == ranking.winner
    return _Judged(number, variant, reports.inline("**Leads**" if is_ahead else verdict_on(ranking, variant)), gain)
