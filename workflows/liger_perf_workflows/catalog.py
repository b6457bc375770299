"""The workflows that a job can run."""

from liger_perf_workflows.compare.stage import after_compare, compare
from liger_perf_workflows.optimize import conclusions
from liger_perf_workflows.optimize.finalize import finalize
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.optimize.search import search
from liger_perf_workflows.regressions.bench.stage import after_bench, bench
from liger_perf_workflows.regressions.bisect import after_bisect, bisect
from liger_perf_workflows.regressions.check.stage import after_check, check
from liger_perf_workflows.workflow import Stage, Workflow

_OPTIMIZE = Workflow(
    "optimize",
    "Profile a kernel, search for a faster variant and open a pull request",
    (
        Stage("profile", profile, conclusions.after_profile),
        Stage("search", search, conclusions.after_search),
        Stage("finalize", finalize, conclusions.after_finalize),
    ),
)
_PROFILE = Workflow(
    "profile",
    "Say where a kernel's time goes, and how far it is from the GPU's limit",
    (Stage("profile", profile, conclusions.after_profile_alone),),
)
_BENCH = Workflow(
    "bench",
    "On a pull request: judge its head against its merge base",
    (Stage("bench", bench, after_bench),),
    "[KERNEL…] [force] [no-tests]",
)
_COMPARE = Workflow(
    "compare",
    "Put PyTorch, torch.compile and Liger's backends side by side",
    (Stage("compare", compare, after_compare),),
    "KERNEL [sweep_mode=model_config]",
)
_BISECT = Workflow(
    "bisect",
    "Find the commit that slowed a kernel",
    (Stage("bisect", bisect, after_bisect),),
    "KERNEL good=REF bad=REF",
)
_CHECK = Workflow("check", "Run the repository's scheduled checks now", (Stage("check", check, after_check),), "")

# Each of these is a command in a comment.
WORKFLOWS = {workflow.name: workflow for workflow in (_OPTIMIZE, _PROFILE, _BENCH, _COMPARE, _BISECT, _CHECK)}
