"""The workflows that a job can run. Each is a command, in a comment and in the terminal."""

from typing import Any

from liger_perf_workflows.autopatch.workflow import AUTOPATCH
from liger_perf_workflows.compare.workflow import COMPARE
from liger_perf_workflows.create.workflow import CREATE
from liger_perf_workflows.optimize.workflows import OPTIMIZE, PROFILE
from liger_perf_workflows.regressions.workflows import BENCH, BISECT, CHECK
from liger_perf_workflows.step.workflows import STEP, TUNE
from liger_perf_workflows.workflow import Catalog, Workflow

_LISTED: list[Workflow[Any]] = [
    OPTIMIZE,
    PROFILE,
    STEP,
    TUNE,
    CREATE,
    AUTOPATCH,
    BENCH,
    COMPARE,
    BISECT,
    CHECK,
]

WORKFLOWS: Catalog = {workflow.name: workflow for workflow in _LISTED}
