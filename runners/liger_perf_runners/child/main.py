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
    trace_choices,
)
from liger_perf_runners.child.formulas import analysis
from liger_perf_runners.child.model_parts import inspecting
from liger_perf_runners.child.ops import identify
from liger_perf_runners.child.recording import script_calls, test_calls
from liger_perf_runners.child.toolchain.compile_cache import use_caches
from liger_perf_runners.child.toolchain.compiler import ignore_line_numbers
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.child.toolchain.simulated_gpu import simulate
from liger_perf_runners.child.training import describing, longest, observing, registry_entries, steps
from liger_perf_runners.child.verification.channel import Channel
from liger_perf_runners.child.verification.reference_process import compare_with_variant
from liger_perf_runners.child.verification.variant_process import run_variant
from liger_perf_runners.exchange.child_task import EXPERIMENT, FAILURE, FAILURES, LOG, RESULT, TASK, ChildTask
from liger_perf_runners.exchange.compiling_notes import keep_notes_in
from liger_perf_runners.exchange.results import ending
from liger_perf_runners.isolation import sandbox
from liger_perf_workflows.lab import experiments, formula_experiments, model_experiments, registry_experiments
from liger_perf_workflows.record import Record

Performer = Callable[[Any, ChildTask], Record | None]

_PERFORMERS: dict[type[Record], Performer] = {
    experiments.Identify: identify.identify,
    experiments.RecordScript: script_calls.record_script,
    experiments.RecordTests: test_calls.record_tests,
    experiments.ImportModules: import_modules.import_modules,
    experiments.PreviewCases: preview_cases.preview_cases,
    experiments.BuildFor: other_gpus.build_for,
    experiments.Trace: trace.trace,
    experiments.TraceChoices: trace_choices.trace_choices,
    experiments.ReadCounters: nsight.read_counters,
    experiments.Sanitize: sanitizer.sanitize,
    experiments.Sweep: measure.sweep,
    experiments.Measure: measure.measure,
    experiments.CompareProviders: compare_providers.compare_providers,
    experiments.RunScript: run_script.run_script,
    experiments.PlotScript: run_script.plot_script,
    experiments.RunTests: run_tests.run_tests,
    model_experiments.RunModelTests: run_tests.run_tests,
    formula_experiments.AnalyzeOp: analysis.analyze_op,
    model_experiments.DescribeModel: describing.describe_model,
    model_experiments.InspectModel: inspecting.inspect_model,
    registry_experiments.FindCalls: registry_entries.find_calls,
    registry_experiments.MeasureEntry: registry_entries.measure_entry,
    model_experiments.ObserveModel: observing.observe_model,
    model_experiments.RunSteps: steps.run_steps,
    model_experiments.FindLongest: longest.find_longest,
}
_EXPERIMENTS: dict[str, Any] = {kind.__name__: kind for kind in _PERFORMERS} | {"Verify": experiments.Verify}


def start(folder: Path) -> int:
    task = _read(folder)
    if task.variant is None:
        return _confined(task, _PERFORMERS[_EXPERIMENTS[task.experiment]])
    ours, theirs = Channel.pair()

    def supervise_variant(folder: Path) -> int:
        ours.close()
        log = os.open(folder / LOG, os.O_WRONLY | os.O_CREAT)
        for stream in (1, 2):
            os.dup2(log, stream)
        status = sandbox.wait(sandbox.fork(lambda: _confined(_read(folder), partial(run_variant, theirs))))
        theirs.report_end(ending(folder, status))
        return 0

    sandbox.fork(partial(supervise_variant, task.variant))
    theirs.close()
    return _confined(task, partial(compare_with_variant, ours))


def _read(folder: Path) -> ChildTask:
    return ChildTask.model_validate_json((folder / TASK).read_bytes())


def _confined(task: ChildTask, performer: Performer) -> int:
    if task.view is None:
        return _perform(task, performer)
    os.environ |= {"HOME": "/tmp", "TMPDIR": "/tmp"}
    tempfile.tempdir = None
    work = partial(sandbox.run_isolated, partial(_perform, task, performer), task.view)
    return sandbox.wait(sandbox.fork(work))


def _perform(task: ChildTask, performer: Performer) -> int:
    folder = task.folder
    try:
        _enter_checkout(task)
        use_caches(task)
        ignore_line_numbers()
        keep_notes_in(folder)
        if task.simulated:
            # On a runner with a GPU too, where other GPUs are compiled for.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
            simulate(task.simulated, task.interpreted)
        experiment = _EXPERIMENTS[task.experiment].model_validate_json((folder / EXPERIMENT).read_bytes())
        if result := performer(experiment, task):
            (folder / RESULT).write_text(result.model_dump_json())
    except BaseException as error:
        traceback.print_exc()
        (folder / FAILURES.get(type(error), FAILURE)).write_text(describe(error))
        return 1
    return 0


def _enter_checkout(task: ChildTask) -> None:
    """Only now, inside the sandbox: a checkout can hold a module of any name."""
    paths = [str(task.checkout / "src"), str(task.metadata)]
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.environ["PYTHONPATH"]]))
    os.chdir(task.checkout)
