"""What the end of each stage calls for, from its records alone."""

from dataclasses import replace

from liger_perf_workflows.optimize.reports.final import report_message
from liger_perf_workflows.optimize.reports.pull_request import pull_request
from liger_perf_workflows.request import Request
from liger_perf_workflows.search.ranking import Standing
from liger_perf_workflows.search.records import Comparison, Profile, Report
from liger_perf_workflows.search.reports.profile import profile_message
from liger_perf_workflows.search.reports.results import comparison_message
from liger_perf_workflows.search.reports.roofline_plot import ROOFLINE
from liger_perf_workflows.workflow import Choice, Next, Outcome
from liger_perf_workflows.workspace import Workspace

# A terminal opens none.
AND_A_PULL_REQUEST = " and prepare its pull request"


def after_profile_alone(request: Request, workspace: Workspace) -> Outcome:
    profile = workspace.load("profile", Profile)
    return Outcome(Next.DONE, profile_message(request, profile), images=[ROOFLINE] * (not profile.machine.simulated))


def after_profile(request: Request, workspace: Workspace) -> Outcome:
    return replace(after_profile_alone(request, workspace), next=Next.CHECKPOINT, approval_starts="start the search")


def after_search(request: Request, workspace: Workspace) -> Outcome:
    standing = Standing(request, workspace.load("comparison", Comparison))
    message = comparison_message(standing, workspace.load("profile", Profile))
    if (winner := standing.winner) is None:
        return Outcome(Next.DONE, message)
    others = [each for each in standing.comparison.variants if each != winner and standing.may_win(each)]
    return Outcome(
        Next.CHECKPOINT,
        message,
        approval_starts=f"put {winner.name} through Liger's tests{AND_A_PULL_REQUEST}",
        choices=[Choice(each.name, each.patch, each.written_by_model) for each in (winner, *others)],
    )


def after_finalize(request: Request, workspace: Workspace) -> Outcome:
    standing = Standing(request, workspace.load("comparison", Comparison))
    profile, report = workspace.load("profile", Profile), workspace.load("report", Report)
    message = report_message(standing, profile, report)
    if report.failure:
        return Outcome(Next.FAILED, message)
    return Outcome(Next.DONE, message, images=report.plots, pull_request=pull_request(standing, profile, report))
