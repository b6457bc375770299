"""`optimize`, and `profile`, which is its first stage alone."""

from dataclasses import replace

from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.calls.timed_shapes import choose_shapes
from liger_perf_workflows.judging.preflight import preflight
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.paths import locate, may_change
from liger_perf_workflows.optimize import conclusions
from liger_perf_workflows.optimize.finalize import finalize
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.optimize.search import search
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.options.parsing import parse_request, split_kernel
from liger_perf_workflows.workflow import Revising, Stage, Workflow


def _preflight(lab: Lab, request: SearchRequest) -> Machine:
    machine = preflight(lab, request)
    if request.shape or request.model or request.target:
        choose_shapes(record_casebook(lab, request.kernel), request)
    return machine


_PROFILING = Stage(
    "profile",
    profile,
    conclusions.after_profile,
    is_done=lambda workspace: workspace.has("profile"),
    is_passed=lambda workspace: workspace.has("comparison"),
)

PROFILE = Workflow(
    "profile",
    "Say where a kernel's time goes, and how far it is from the GPU's limit",
    "KERNEL [options]",
    SearchRequest,
    lambda words, defaults: parse_request(*split_kernel("profile", words), defaults),
    (Stage("profile", profile, conclusions.after_profile_alone, _PROFILING.is_done),),
    preflight=_preflight,
    sources=lambda tree, request: locate(request.kernel, tree).own,
)

OPTIMIZE = replace(
    PROFILE,
    name="optimize",
    summary="Profile a kernel, search for a faster variant and open a pull request",
    parse=lambda words, defaults: parse_request(*split_kernel("optimize", words), defaults),
    stages=(
        _PROFILING,
        # It resumes by itself, from its records.
        Stage("search", search, conclusions.after_search),
        Stage("finalize", finalize, conclusions.after_finalize),
    ),
    may_change=lambda request, path: may_change(request.kernel, path),
    takes_variants=True,
    revising=Revising("search", conclusions.changes_at_issue),
)
