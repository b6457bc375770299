"""`bench`, `bisect` and `check`, as the catalog lists them. Whoever starts one pins its commits."""

from liger_perf_workflows.regressions.bench.stage import after_bench, bench
from liger_perf_workflows.regressions.bisect import after_bisect, bisect
from liger_perf_workflows.regressions.check.stage import after_check, check
from liger_perf_workflows.regressions.requests import (
    BenchRequest,
    BisectRequest,
    KernelsRequest,
    parse_bench,
    parse_bisect,
    parse_check,
)
from liger_perf_workflows.workflow import Stage, Workflow

BENCH = Workflow(
    "bench",
    "On a pull request: judge its head against its merge base",
    "[KERNEL…] [force] [no-tests]",
    BenchRequest,
    parse_bench,
    (Stage("bench", bench, after_bench),),
)
BISECT = Workflow(
    "bisect",
    "Find the commit that slowed a kernel",
    "KERNEL good=REF bad=REF",
    BisectRequest,
    parse_bisect,
    (Stage("bisect", bisect, after_bisect),),
)
CHECK = Workflow(
    "check",
    "Run the repository's scheduled checks now",
    "",
    KernelsRequest,
    parse_check,
    (Stage("check", check, after_check, has_a_part=lambda _, workspace: workspace.has("check")),),
)
