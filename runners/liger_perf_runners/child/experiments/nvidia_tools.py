"""Runs an experiment's calls in a new Python, under one of NVIDIA's tools."""

import os
import subprocess
import sys
from pathlib import Path

import torch

from liger_perf_runners.child.ops.calls import Inputs
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.compiler import ignore_line_numbers
from liger_perf_runners.exchange.child_task import EXPERIMENT, TASK, ChildTask
from liger_perf_workflows.lab import experiments


def run_under(tool: list[str], task: ChildTask, environment: dict[str, str] | None = None) -> int | None:
    """Its exit status, or None if it took half of the child's time."""
    command = [*tool, sys.executable, "-P", "-m", __name__, str(task.folder)]
    try:
        return subprocess.run(command, env=os.environ | (environment or {}), timeout=task.seconds / 2).returncode
    except subprocess.TimeoutExpired:
        return None


def _make_calls(folder: Path) -> None:
    task = ChildTask.model_validate_json((folder / TASK).read_bytes())
    experiment = getattr(experiments, task.experiment).model_validate_json((folder / EXPERIMENT).read_bytes())
    ignore_line_numbers()
    version = Version(task, experiment.kernel, experiment.patch)
    for case in experiment.cases:
        inputs = Inputs(case, "cuda", version)
        inputs.call(version).run()
        call = inputs.call(version)
        torch.cuda.synchronize()
        with torch.cuda.profiler.profile():
            call.run()
            torch.cuda.synchronize()


if __name__ == "__main__":
    _make_calls(Path(sys.argv[1]))
