"""Runs the checkout's own benchmark script and visualizer."""

import base64
import csv
import io

from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.recording.script_plans import run_as_main
from liger_perf_runners.child.recording.writable_checkout import writable_checkout
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.lab.experiments import PlotScript, RunScript, ScriptPlots, ScriptRun
from liger_perf_workflows.liger.paths import Folder, locate

_DATA = "benchmark/data/all_benchmark_data.csv"
_VISUALIZER = "benchmark/benchmarks_visualizer.py"
_PLOTS = "benchmark/visualizations"


def run_script(experiment: RunScript, task: ChildTask) -> ScriptRun:
    task = writable_checkout(experiment.patch, task)
    # The checkout's file holds old rows from other GPUs, and the script adds to it.
    (task.checkout / _DATA).unlink(missing_ok=True)
    Version(task, experiment.kernel)
    model = ["--model", experiment.model] if experiment.model else []
    run_as_main(task, locate(experiment.kernel, Folder(task.checkout)).script, ["--overwrite", *model])
    return ScriptRun(csv=(task.checkout / _DATA).read_text())


def plot_script(experiment: PlotScript, task: ChildTask) -> ScriptPlots:
    task = writable_checkout(experiment.patch, task)
    (task.checkout / _DATA).write_text(experiment.csv)
    name = next(csv.DictReader(io.StringIO(experiment.csv)))["kernel_name"]
    for metric in ("speed", "memory"):
        arguments = ["--kernel-name", name, "--metric-name", metric, "--kernel-operation-mode", "full"]
        run_as_main(task, _VISUALIZER, arguments)
    plots = sorted((task.checkout / _PLOTS).glob("*.png"))
    return ScriptPlots(base64_by_name={plot.name: base64.b64encode(plot.read_bytes()).decode() for plot in plots})
