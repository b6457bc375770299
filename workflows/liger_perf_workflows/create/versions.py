"""The versions of a new kernel that a checkpoint may approve: the first, and what a search made of it."""

from liger_perf_workflows.create.records import FirstVersion
from liger_perf_workflows.create.request import CreateRequest
from liger_perf_workflows.options.kernel_requests import Goal, SearchRequest
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import SearchRecord
from liger_perf_workflows.workflow import Choice
from liger_perf_workflows.workspace import Workspace

FIRST = "v0"


def search_request(request: CreateRequest) -> SearchRequest:
    options = request.model_dump(include={"max_variants", "only"})
    return SearchRequest(subject=request.kernel, goal=Goal.SPEED, runs_the_script=False, **options)


def search_workspace(workspace: Workspace) -> Workspace:
    return Workspace(workspace.root / "search")


def ranking_in(request: CreateRequest, workspace: Workspace) -> Ranking | None:
    own = search_workspace(workspace)
    return Ranking(search_request(request), own.load("comparison", SearchRecord)) if own.has("comparison") else None


def versions_in(request: CreateRequest, workspace: Workspace) -> list[Choice]:
    """The best first."""
    if (base := (first := workspace.load("first", FirstVersion)).patch) is None:
        raise Refusal("The job has no version of its kernel.")
    choices, ranking = [Choice(FIRST, base, first.written_by_model)], ranking_in(request, workspace)
    if ranking and (winner := ranking.winner):
        # The search took the first version for the original, and the checkout has none of it.
        files = {
            path: FileChange(before=base.files.get(path, its).before, after=its.after)
            for path, its in winner.patch.files.items()
        }
        choices.insert(
            0, Choice(winner.name, Patch(files=base.files | files), first.written_by_model or winner.written_by_model)
        )
    return choices
