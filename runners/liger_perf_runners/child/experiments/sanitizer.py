"""compute-sanitizer's memory check, where it is installed."""

import re
import shutil

from liger_perf_runners.child.experiments.nvidia_tools import run_under
from liger_perf_runners.exchange.child_task import LOG, ChildTask
from liger_perf_runners.exchange.results import last_line
from liger_perf_workflows.lab.experiments import Sanitize, Sanitized


def sanitize(_: Sanitize, task: ChildTask) -> Sanitized:
    if not (tool := shutil.which("compute-sanitizer")):
        return Sanitized(absent_because="it is not installed")
    report = task.folder / "sanitizer.txt"
    options = ["--tool", "memcheck", "--report-api-errors", "no", "--print-limit", "1", "--padding", "1024"]
    # With PyTorch's cache, an access past a tensor's end would land inside the cache's own allocation.
    status = run_under([tool, *options, "--log-file", str(report)], task, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
    return parse_report(report.read_text() if report.is_file() else "", status, last_line(task.folder / LOG))


def parse_report(report: str, status: int | None, last_printed: str) -> Sanitized:
    if fault := re.search(r"(?m)^=+ (Invalid .*)\n=+ +at (\w+)", report):
        return Sanitized(fault=f"{fault[1]} in `{fault[2]}`")
    if status == 0 and "ERROR SUMMARY: 0 errors" in report:
        return Sanitized()
    said = re.search(r"(?m)^=+ (?!COMPUTE-SANITIZER|ERROR SUMMARY)(\S.*)", report)
    cause = "it took too long" if status is None else said[1] if said else last_printed
    return Sanitized(absent_because=f"it did not finish ({cause[:200]})")
