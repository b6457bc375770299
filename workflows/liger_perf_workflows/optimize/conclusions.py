"""What the end of each stage calls for, from its records alone."""

from dataclasses import replace

from liger_perf_workflows.liger.known_ops import KNOWN_OPS
from liger_perf_workflows.optimize import figures
from liger_perf_workflows.optimize.reports.final import report_message
from liger_perf_workflows.optimize.reports.pull_request import pull_request
from liger_perf_workflows.optimize.resume import variant_at_issue
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.registry_entries import Implementation
from liger_perf_workflows.revision import Change
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Profile, Report, SearchRecord
from liger_perf_workflows.search.reports.profile import profile_message
from liger_perf_workflows.search.reports.results import search_message
from liger_perf_workflows.search.reports.roofline_plot import ROOFLINE
from liger_perf_workflows.workflow import AND_A_PULL_REQUEST, Choice, Figures, Next, Outcome
from liger_perf_workflows.workspace import Workspace


def after_profile_alone(request: SearchRequest, workspace: Workspace) -> Outcome:
    profile = workspace.load("profile", Profile)
    images, measured = [ROOFLINE] * (not profile.machine.simulated), figures.of_profile(request.kernel, profile)
    return Outcome(
        Next.DONE, profile_message(request, profile), images=images, figures=Figures(profile.machine, measured)
    )


def after_profile(request: SearchRequest, workspace: Workspace) -> Outcome:
    return replace(after_profile_alone(request, workspace), next=Next.CHECKPOINT, approval_starts="start the search")


def after_search(request: SearchRequest, workspace: Workspace) -> Outcome:
    ranking = Ranking(request, workspace.load("comparison", SearchRecord))
    message = search_message(ranking, workspace.load("profile", Profile))
    measured = Figures(ranking.search_record.machine, figures.of_pytorch(request.kernel, ranking.search_record))
    if (winner := ranking.winner) is None:
        return Outcome(Next.DONE, message, figures=measured)
    others = [each for each in ranking.search_record.variants if each != winner and ranking.may_win(each)]
    return Outcome(
        Next.CHECKPOINT,
        message,
        approval_starts=f"put {winner.name} through Liger's tests{AND_A_PULL_REQUEST}",
        choices=[Choice(each.name, each.patch, each.written_by_model) for each in (winner, *others)],
        figures=measured,
    )


def changes_at_issue(request: SearchRequest, workspace: Workspace, part: str = "") -> list[Change]:
    if not workspace.has("comparison"):
        return []
    ranking = Ranking(request, workspace.load("comparison", SearchRecord))
    return ranking.changes_of(variant_at_issue(ranking, workspace))


def after_finalize(request: SearchRequest, workspace: Workspace, plots: bool = True) -> Outcome:
    ranking = Ranking(request, workspace.load("comparison", SearchRecord))
    profile, report = workspace.load("profile", Profile), workspace.load("report", Report)
    report = report if plots else report.model_copy(update={"plots": []})
    message = report_message(ranking, profile, report)
    if report.failure:
        return Outcome(Next.FAILED, message)
    opened = pull_request(ranking, profile, report)
    origin, verdict = f"`optimize` on Liger at {profile.commit}", f"verified on {report.machine.gpu}"
    winner = Implementation(request.kernel, profile.shapes.headline, KNOWN_OPS, origin, verdict, profile.casebook.every)
    return Outcome(Next.DONE, message, images=report.plots, pull_requests=[opened], implementations=[winner])
