"""Runs an experiment's calls in a new Python, under one of NVIDIA's tools."""

import os
import subprocess
import sys
from pathlib import Path

import torch

from liger_perf_runners.child.ops.calls import Inputs
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.compiler import ignore_line_numbers
from liger_perf_runners.exchange.child_task import ASSIGNMENT, EXPERIMENT, Assignment
from liger_perf_workflows.lab import experiments


def run_under(tool: list[str], assignment: Assignment, environment: dict[str, str] | None = None) -> int | None:
    """Its exit status, or None if it took half of the child's time."""
    command = [*tool, sys.executable, "-P", "-m", __name__, str(assignment.folder)]
    try:
        return subprocess.run(command, env=os.environ | (environment or {}), timeout=assignment.seconds / 2).returncode
    except subprocess.TimeoutExpired:
        return None


def _make_calls(folder: Path) -> None:
    assignment = Assignment.model_validate_json((folder / ASSIGNMENT).read_bytes())
    experiment = getattr(experiments, assignment.experiment).model_validate_json((folder / EXPERIMENT).read_bytes())
    ignore_line_numbers()
    version = Version(assignment, experiment.kernel, experiment.patch)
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
