"""A child process's whole life: read one experiment, perform it, write the result."""

import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from liger_perf_runners.assignment import ASSIGNMENT, CANNOT_TIME, EXPERIMENT, FAILURE, RESULT, Assignment
from liger_perf_runners.worker import gate, identify, measure, record_script, record_tests, scripts, trace, verify
from liger_perf_runners.worker.failures import describe
from liger_perf_runners.worker.simulation import simulate
from liger_perf_workflows import experiments
from liger_perf_workflows.lab import CannotTime
from liger_perf_workflows.record import Record

_PERFORMERS: dict[type[Record], Callable[[Any, Assignment], Record]] = {
    experiments.Identify: identify.identify,
    experiments.RecordScript: record_script.record_script,
    experiments.RecordTests: record_tests.record_tests,
    experiments.Trace: trace.trace,
    experiments.ReadCounters: trace.call_under_nsight,
    experiments.Sweep: measure.sweep,
    experiments.Measure: measure.measure,
    experiments.Verify: verify.verify,
    experiments.RunScript: scripts.run_script,
    experiments.PlotScript: scripts.plot_script,
    experiments.RunTests: gate.run_tests,
}


def perform(folder: Path) -> int:
    try:
        assignment = Assignment.model_validate_json((folder / ASSIGNMENT).read_bytes())
        kind = next(kind for kind in _PERFORMERS if kind.__name__ == assignment.experiment)
        os.chdir(assignment.checkout)
        if assignment.simulated:
            simulate(assignment.simulated)
        result = _PERFORMERS[kind](kind.model_validate_json((folder / EXPERIMENT).read_bytes()), assignment)
        (folder / RESULT).write_text(result.model_dump_json())
    except BaseException as error:
        traceback.print_exc()
        (folder / (CANNOT_TIME if isinstance(error, CannotTime) else FAILURE)).write_text(describe(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(perform(Path(sys.argv[1])))
