"""Opens a search's notebook: a new one, or the one that a stopped attempt left in the workspace."""

from liger_perf_workflows.judging.preflight import preflight
from liger_perf_workflows.optimize import script_runs
from liger_perf_workflows.optimize.profile import trace_original
from liger_perf_workflows.search.evaluate import judge
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.records import Comparison, Profile
from liger_perf_workflows.workflow import StageContext


def earlier_notebook(context: StageContext) -> Notebook | None:
    if not context.workspace.has("comparison"):
        return None
    return Notebook(context.request, context.workspace.load("comparison", Comparison), context.workspace)


def open_notebook(context: StageContext, profile: Profile, earlier: Notebook | None) -> Notebook:
    request = context.request
    context.observer.step("Tracing the original on this GPU", 0, request.max_variants)
    machine = preflight(context.lab, request)
    shapes, traces = trace_original(context.lab, request.kernel, profile.shapes)
    fresh = Comparison(machine=machine, shapes=shapes, traces=traces)
    # The script's rows are timings too.
    _remove(context, script_runs.results_file(script_runs.ORIGINAL), script_runs.results_file("v[1-9]*"))
    if earlier is None:
        return Notebook(request, fresh, context.workspace)

    before = earlier.comparison
    if (before.machine.capability, before.machine.simulated) != (machine.capability, machine.simulated):
        # Edits are made for one family of GPU. The tokens stay spent.
        _remove(context, f"{request.kernel}_v[0-9]*")
        notebook = Notebook(request, fresh.model_copy(update={"model_use": before.model_use}), context.workspace)
        notebook.update_model_use(open_exchange=None, stopped_because="")
        notebook.note(f"The search began again, since an earlier attempt ran on another GPU ({before.machine.gpu}).")
        return notebook

    earlier.update(
        machine=machine, shapes=shapes, traces=traces, attempt=before.attempt + 1, leader=None, peers=None, stop=None
    )
    _find_the_leader_again(context, profile, earlier)
    return earlier


def _find_the_leader_again(context: StageContext, profile: Profile, notebook: Notebook) -> None:
    """The last leader is judged afresh. If it no longer holds, so is the one before it."""
    for variant in reversed([each for each in notebook.comparison.variants if each.has_led]):
        if variant.written_by_model and not context.lab.runs_untrusted_code:
            notebook.note(f"{variant.name} was not run again: a model wrote it, and this runner can't isolate code.")
            continue
        context.observer.step(f"Measuring {variant.name} again", notebook.budget_spent(), context.request.max_variants)
        blank: dict[str, object] = {"measurements": [], "verification": None, "attempt": notebook.comparison.attempt}
        notebook.record_again(judge(context.lab, variant.model_copy(update=blank), notebook.standing, profile.casebook))
        notebook.note(f"The search was resumed, and {variant.name} was judged again.")
        context.observer.saved()
        if notebook.comparison.leader:
            return


def _remove(context: StageContext, *patterns: str) -> None:
    for pattern in patterns:
        for stale in list(context.workspace.root.glob(pattern)):
            stale.unlink()
