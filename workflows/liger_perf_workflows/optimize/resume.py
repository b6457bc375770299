"""Opens a search's notebook: a new one, or the one that a stopped attempt left in the workspace."""

from liger_perf_workflows.judging.preflight import preflight
from liger_perf_workflows.llm.records import LlmUse
from liger_perf_workflows.optimize import script_runs
from liger_perf_workflows.optimize.profile import trace_original
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.search.evaluate import evaluate, rejected
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Offer, Profile, Report, SearchRecord, Variant
from liger_perf_workflows.workflow import StageContext
from liger_perf_workflows.workspace import Workspace


def earlier_notebook(context: StageContext[SearchRequest]) -> Notebook | None:
    if (record := context.workspace.find("comparison", SearchRecord)) is None:
        return None
    notebook = Notebook(context.request, record, context.workspace)
    if (report := context.workspace.find("report", Report)) and report.failure:
        if report.shows_wrong_results:
            _reject(notebook, report)
        context.workspace.forget("report")
    return notebook


def _reject(notebook: Notebook, report: Report) -> None:
    """With those that build on it, and for good: a race would pass sooner or later."""
    for variant in notebook.search_record.variants:
        if not variant.rejection and any(each.patch == report.patch for each in notebook.ranking.lineage(variant)):
            notebook.amend(rejected(variant, f"{report.variant} failed the final checks. {report.failure}"))
    if (leader := notebook.ranking.leader) and leader.rejection:
        notebook.choose_the_leader_anew()
        notebook.update(stop=None)


def open_notebook(context: StageContext[SearchRequest], profile: Profile, earlier: Notebook | None) -> Notebook:
    request = context.request
    context.observer.step("Tracing the original on this GPU", 0, request.max_variants)
    machine = preflight(context.lab, request)
    if earlier is None and machine.card and machine == profile.machine:
        shapes, traces = profile.shapes, profile.traces
    else:
        shapes, traces = trace_original(context.lab, request.kernel, profile.shapes)
    fresh = SearchRecord(machine=machine, shapes=shapes, traces=traces, revisions=len(request.revisions))
    # The script's rows are timings too.
    _remove(context, script_runs.results_file(script_runs.ORIGINAL), script_runs.results_file("v[1-9]*"))
    if earlier is None:
        return Notebook(request, fresh, context.workspace)

    before = earlier.search_record
    if (before.machine.capability, before.machine.simulated) != (machine.capability, machine.simulated):
        # Edits are made for one family of GPU. The tokens stay spent.
        _remove(context, f"{request.kernel}_v[0-9]*")
        notebook = Notebook(request, fresh.model_copy(update={"llm_use": before.llm_use}), context.workspace)
        notebook.update_llm_use(conversation=None, stopped_because="", needs=None)
        notebook.note(f"The search began again, since an earlier attempt ran on another GPU ({before.machine.gpu}).")
        return notebook

    if before.revisions < len(request.revisions):
        earlier.update(**_for_a_revision(earlier, context.workspace))
        context.workspace.forget("report")
        _remove(context, "report.md")
    earlier.update(
        machine=machine,
        shapes=shapes,
        traces=traces,
        attempt=before.attempt + 1,
        leader=None,
        pytorch_timings=None,
        stop=None,
    )
    _find_the_leader_again(context, profile, earlier, before.machine.compiles_like(machine))
    return earlier


def variant_at_issue(ranking: Ranking, workspace: Workspace) -> Variant | None:
    """The one that a larger job puts forward, or that was approved, or else the winner."""
    chosen = workspace.find("offer", Offer) or workspace.find("report", Report)
    return ranking.named(chosen.variant) if chosen else ranking.winner


def _for_a_revision(notebook: Notebook, workspace: Workspace) -> dict[str, object]:
    """The earlier variants stay to be read, and the budgets start anew."""
    record, revised = notebook.search_record, variant_at_issue(notebook.ranking, workspace)
    return {
        "revisions": len(notebook.request.revisions),
        "revised_after": len(record.variants),
        "revised": revised.name if revised else None,
        "drafts": {name: each.model_copy(update={"is_right": False}) for name, each in record.drafts.items()},
        "llm_use": LlmUse(),
        "finished_proposers": [],
        "small_gains": {},
        "notes": [],
    }


def _find_the_leader_again(
    context: StageContext[SearchRequest], profile: Profile, notebook: Notebook, verdicts_hold: bool
) -> None:
    """The last leader is judged afresh. If it no longer holds, so is the one before it."""
    for variant in reversed([each for each in notebook.ranking.offered if each.has_led]):
        judge_again(context, profile, notebook, variant, verdicts_hold)
        if notebook.search_record.leader:
            return


def judge_again(
    context: StageContext[SearchRequest], profile: Profile, notebook: Notebook, variant: Variant, verdict_holds: bool
) -> None:
    """One of an earlier attempt. If it leads and has never been verified in full, that is left to the search."""
    if variant.written_by_model and not context.lab.runs_untrusted_code:
        notebook.note(f"{variant.name} was not run again: a model wrote it, and this runner can't isolate code.")
        return
    context.observer.step(f"Measuring {variant.name} again", notebook.budget_spent(), context.request.max_variants)
    blank = {"measurements": [], "led_unverified": False, "attempt": notebook.search_record.attempt}
    unjudged = variant.model_copy(update=blank | {"verification": variant.verification if verdict_holds else None})
    may_wait = variant.verification is None
    notebook.record_again(evaluate(context.lab, unjudged, notebook.ranking, profile.casebook, may_wait))
    notebook.note(f"The search was resumed, and {variant.name} was judged again.")
    context.observer.saved()


def _remove(context: StageContext[SearchRequest], *patterns: str) -> None:
    for pattern in patterns:
        for stale in list(context.workspace.root.glob(pattern)):
            stale.unlink()
