"""Nsight Compute's view of one call, where it is installed and allowed."""

import csv
import shutil
from collections import defaultdict

from liger_perf_runners.child.experiments.nvidia_tools import run_under
from liger_perf_runners.exchange.child_task import LOG, ChildTask
from liger_perf_runners.exchange.results import last_line
from liger_perf_workflows.lab.experiments import Counters, ReadCounters
from liger_perf_workflows.lab.readings import Traffic

_SHARES = {
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": "memory",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": "compute",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "occupancy",
}
_BYTES = "dram__bytes.sum"
# Floating-point operations in each instruction. A 16-bit one works on a pair.
_OPERATIONS = {
    f"smsp__sass_thread_inst_executed_op_{instruction}_pred_on.sum": count
    for instruction, count in {"fadd": 1, "fmul": 1, "ffma": 2, "hadd": 2, "hmul": 2, "hfma": 4}.items()
}


def read_counters(_: ReadCounters, task: ChildTask) -> Counters:
    if not (ncu := shutil.which("ncu")):
        return Counters(absent_because="it is not installed")
    report = task.folder / "ncu.csv"
    # By default ncu locks the GPU's clocks, which others may be relying on.
    options = ["--clock-control", "none", "--profile-from-start", "off", "--csv", "--print-units", "base"]
    metrics = ",".join([*_SHARES, _BYTES, *_OPERATIONS])
    if run_under([ncu, *options, "--log-file", str(report), "--metrics", metrics], task) is None:
        return Counters(absent_because="it took too long")
    return parse_report(report.read_text() if report.is_file() else "", last_line(task.folder / LOG))


def parse_report(report: str, last_printed: str) -> Counters:
    lines = report.splitlines()
    by_kernel: dict[str, dict[str, float]] = {}
    totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        kernel, metric, value = row["Kernel Name"], row["Metric Name"], row["Metric Value"].replace(",", "")
        if not value.replace(".", "").isdigit():
            continue
        if metric in _SHARES:
            by_kernel.setdefault(kernel, {})[_SHARES[metric]] = float(value)
        else:
            totals[kernel][metric] += float(value)
    if by_kernel:
        return Counters(by_kernel=by_kernel, work={kernel: _work(its) for kernel, its in totals.items()})
    error = next((line.removeprefix("==ERROR== ") for line in lines if line.startswith("==ERROR==")), last_printed)
    return Counters(absent_because=f"it gave no figures ({error[:200]})")


def _work(totals: dict[str, float]) -> Traffic:
    operations = sum(totals[metric] * count for metric, count in _OPERATIONS.items())
    return Traffic(bytes_moved=int(totals[_BYTES]), operations=int(operations))
