"""The workflows that a job can run."""

from liger_perf_workflows.optimize import outcomes
from liger_perf_workflows.optimize.finalize import finalize
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.optimize.search import search
from liger_perf_workflows.workflow import Stage, Workflow

_OPTIMIZE = Workflow(
    "optimize",
    "Profile a kernel, search for a faster variant and open a pull request",
    (
        Stage("profile", profile, outcomes.after_profile),
        Stage("search", search, outcomes.after_search),
        Stage("finalize", finalize, outcomes.after_finalize),
    ),
)
_PROFILE = Workflow(
    "profile",
    "Say where a kernel's time goes, and how far it is from the GPU's limit",
    (Stage("profile", profile, outcomes.after_profile_alone),),
)

WORKFLOWS = {workflow.name: workflow for workflow in (_OPTIMIZE, _PROFILE)}
