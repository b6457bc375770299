"""A child process's whole life: read one experiment, enter the sandbox, perform it, write the result."""

import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from liger_perf_runners.child.experiments import (
    compare_providers,
    import_modules,
    measure,
    nsight,
    other_gpus,
    preview_cases,
    run_script,
    run_tests,
    sanitizer,
    trace,
)
from liger_perf_runners.child.ops import identify
from liger_perf_runners.child.recording import script_calls, test_calls
from liger_perf_runners.child.toolchain.compile_cache import use_caches
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.child.toolchain.simulated_gpu import simulate
from liger_perf_runners.child.verification.channel import Channel
from liger_perf_runners.child.verification.reference_process import judge
from liger_perf_runners.child.verification.variant_process import contend
from liger_perf_runners.exchange.child_task import ASSIGNMENT, CANNOT_TIME, EXPERIMENT, FAILURE, LOG, RESULT, Assignment
from liger_perf_runners.exchange.compiling_notes import keep_notes_in
from liger_perf_runners.exchange.results import ending
from liger_perf_runners.isolation import sandbox
from liger_perf_workflows.lab import experiments
from liger_perf_workflows.lab.protocol import CannotTime
from liger_perf_workflows.record import Record

Performer = Callable[[Any, Assignment], Record | None]

_PERFORMERS: dict[type[Record], Performer] = {
    experiments.Identify: identify.identify,
    experiments.RecordScript: script_calls.record_script,
    experiments.RecordTests: test_calls.record_tests,
    experiments.ImportModules: import_modules.import_modules,
    experiments.PreviewCases: preview_cases.preview_cases,
    experiments.BuildFor: other_gpus.build_for,
    experiments.Trace: trace.trace,
    experiments.ReadCounters: nsight.read_counters,
    experiments.Sanitize: sanitizer.sanitize,
    experiments.Sweep: measure.sweep,
    experiments.Measure: measure.measure,
    experiments.CompareProviders: compare_providers.compare_providers,
    experiments.RunScript: run_script.run_script,
    experiments.PlotScript: run_script.plot_script,
    experiments.RunTests: run_tests.run_tests,
}


def start(folder: Path) -> int:
    assignment = _read(folder)
    if assignment.contender is None:
        return _confined(assignment, _PERFORMERS[getattr(experiments, assignment.experiment)])
    ours, theirs = Channel.pair()

    def supervise_contender(folder: Path) -> int:
        ours.close()
        log = os.open(folder / LOG, os.O_WRONLY | os.O_CREAT)
        for stream in (1, 2):
            os.dup2(log, stream)
        status = sandbox.wait(sandbox.fork(lambda: _confined(_read(folder), partial(contend, theirs))))
        theirs.report_end(ending(folder, status))
        return 0

    sandbox.fork(partial(supervise_contender, assignment.contender))
    theirs.close()
    return _confined(assignment, partial(judge, ours))


def _read(folder: Path) -> Assignment:
    return Assignment.model_validate_json((folder / ASSIGNMENT).read_bytes())


def _confined(assignment: Assignment, performer: Performer) -> int:
    if assignment.view is None:
        return _perform(assignment, performer)
    os.environ |= {"HOME": "/tmp", "TMPDIR": "/tmp"}
    tempfile.tempdir = None
    work = partial(sandbox.run_isolated, partial(_perform, assignment, performer), assignment.view)
    return sandbox.wait(sandbox.fork(work))


def _perform(assignment: Assignment, performer: Performer) -> int:
    folder = assignment.folder
    try:
        _enter_checkout(assignment)
        use_caches(assignment)
        keep_notes_in(folder)
        if assignment.simulated:
            # On a runner with a GPU too, where other GPUs are compiled for.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
            simulate(assignment.simulated, assignment.interpreted)
        experiment = getattr(experiments, assignment.experiment).model_validate_json((folder / EXPERIMENT).read_bytes())
        if result := performer(experiment, assignment):
            (folder / RESULT).write_text(result.model_dump_json())
    except BaseException as error:
        traceback.print_exc()
        (folder / (CANNOT_TIME if isinstance(error, CannotTime) else FAILURE)).write_text(describe(error))
        return 1
    return 0


def _enter_checkout(assignment: Assignment) -> None:
    """Only now, inside the sandbox: a checkout can hold a module of any name."""
    paths = [str(assignment.checkout / "src"), str(assignment.metadata)]
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.environ["PYTHONPATH"]]))
    os.chdir(assignment.checkout)
