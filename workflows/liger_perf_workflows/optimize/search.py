"""The second stage: proposers offer variants, and each is judged, until a stop rule holds."""

import math
from collections.abc import Sequence
from itertools import islice

from liger_perf_workflows.lab import StyleFailed
from liger_perf_workflows.optimize import script_runs
from liger_perf_workflows.optimize.judge import judge, rejected
from liger_perf_workflows.optimize.notebook import Notebook
from liger_perf_workflows.optimize.profile import trace_original
from liger_perf_workflows.optimize.records import Comparison, Profile, Stop, Variant
from liger_perf_workflows.preflight import preflight
from liger_perf_workflows.proposers.proposer import Proposer
from liger_perf_workflows.proposers.sweep import LaunchSweep
from liger_perf_workflows.reports.comparison import comparison_message
from liger_perf_workflows.workflow import StageContext

PROPOSERS: tuple[Proposer, ...] = (LaunchSweep(),)


def search(context: StageContext, proposers: Sequence[Proposer] = PROPOSERS) -> None:
    profile = context.workspace.load("profile", Profile)
    notebook = _open_notebook(context, profile)
    notebook.close(_explore(context, profile, proposers, notebook))
    _run_scripts(context, profile, notebook)
    context.workspace.write("comparison.md", comparison_message(notebook.standing, profile))


def _open_notebook(context: StageContext, profile: Profile) -> Notebook:
    request, root = context.request, context.workspace.root
    context.observer.step("Tracing the original on this GPU", 0, request.max_variants)
    machine = preflight(context.lab, request)
    # An earlier attempt's variants were timed on another runner.
    for stale in [*root.glob(f"{request.kernel}_v[0-9]*"), *root.glob(script_runs.results_file("v[1-9]*"))]:
        stale.unlink()
    shapes, traces = trace_original(context.lab, request.kernel, profile.shapes)
    return Notebook(request, Comparison(machine=machine, shapes=shapes, traces=traces), context.workspace)


def _explore(context: StageContext, profile: Profile, proposers: Sequence[Proposer], notebook: Notebook) -> Stop:
    if reason := notebook.reason_to_stop():
        return reason
    for position, proposer in enumerate(proposers):
        _report(context, notebook, f"Looking for variants: {proposer.name}")
        # What one proposer leaves of its share goes to those after it.
        share = math.ceil(notebook.budget_left / (len(proposers) - position))
        for variant in islice(proposer.propose(context.lab, notebook), share):
            _report(context, notebook, f"Judging {variant.name}")
            notebook.record(_try(context, profile, notebook, variant))
            context.observer.saved()
            if reason := notebook.reason_to_stop():
                return reason
            if notebook.has_stalled(proposer.name):
                break
    return Stop.SMALL_GAINS if notebook.has_stalled(proposers[-1].name) else Stop.NO_MORE_IDEAS


def _try(context: StageContext, profile: Profile, notebook: Notebook, variant: Variant) -> Variant:
    try:
        # First, so that the diff that is measured is the diff that is hashed and pushed.
        variant = variant.model_copy(update={"patch": context.lab.restyle(variant.patch)})
    except StyleFailed as failure:
        return rejected(variant, str(failure))
    notebook.announce(variant)
    return judge(context.lab, variant, notebook.standing, profile.casebook)


def _run_scripts(context: StageContext, profile: Profile, notebook: Notebook) -> None:
    winner = notebook.standing.winner
    every = context.lab.script_runs == "all"
    chosen = [each for each in notebook.comparison.variants if each == winner or (every and each.measurements)]
    if chosen and script_runs.wanted(context, notebook.comparison.machine):
        _report(context, notebook, "Running Liger's benchmark script")
        notebook.note(*script_runs.run_beside_original(context, profile, chosen))


def _report(context: StageContext, notebook: Notebook, doing: str) -> None:
    context.observer.step(doing, len(notebook.comparison.variants), context.request.max_variants)
