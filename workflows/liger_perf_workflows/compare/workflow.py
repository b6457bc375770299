"""`compare`, as the catalog lists it."""

from liger_perf_workflows.compare.request import CompareRequest, parse_compare
from liger_perf_workflows.compare.stage import after_compare, compare
from liger_perf_workflows.workflow import Stage, Workflow

COMPARE = Workflow(
    "compare",
    "Put PyTorch, torch.compile and Liger's backends side by side",
    "KERNEL [sweep_mode=model_config]",
    CompareRequest,
    parse_compare,
    (Stage("compare", compare, after_compare),),
)
