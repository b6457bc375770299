"""Nsight Compute's view of one call, where it is installed and allowed."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

from liger_perf_runners.assignment import LOG
from liger_perf_runners.children import last_line
from liger_perf_workflows.experiments import Counters

_METRICS = {
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": "memory",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": "compute",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "occupancy",
}
_SECONDS = 120


def read_counters(folder: Path, environment: dict[str, str]) -> Counters:
    if not (ncu := shutil.which("ncu")):
        return Counters(absent_because="it is not installed")
    report = folder / "ncu.csv"
    # By default ncu locks the GPU's clocks, which others may be relying on.
    options = ["--clock-control", "none", "--profile-from-start", "off", "--csv", "--log-file", str(report)]
    child = [sys.executable, "-P", "-m", "liger_perf_runners.worker.child", str(folder)]
    with (folder / LOG).open("wb") as log:
        try:
            command = [ncu, *options, "--metrics", ",".join(_METRICS), *child]
            subprocess.run(command, env=environment, stdout=log, stderr=log, timeout=_SECONDS)
        except subprocess.TimeoutExpired:
            return Counters(absent_because=f"it took over {_SECONDS} s")
    return parse_report(report.read_text() if report.is_file() else "", last_line(folder / LOG))


def parse_report(report: str, last_printed: str) -> Counters:
    lines = report.splitlines()
    by_kernel: dict[str, dict[str, float]] = {}
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        if (name := _METRICS.get(row["Metric Name"])) and row["Metric Value"].replace(".", "").isdigit():
            by_kernel.setdefault(row["Kernel Name"], {})[name] = float(row["Metric Value"])
    if by_kernel:
        return Counters(by_kernel=by_kernel)
    error = next((line.removeprefix("==ERROR== ") for line in lines if line.startswith("==ERROR==")), last_printed)
    return Counters(absent_because=f"it gave no figures ({error[:200]})")
