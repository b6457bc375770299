"""Times PyTorch and torch.compile for the table. No verdict rests on them, so their failure ends nothing."""

from liger_perf_workflows.lab.experiments import Measure
from liger_perf_workflows.lab.protocol import CannotTime, ExperimentFailed
from liger_perf_workflows.liger.known_ops import definition_of
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.records import Profile
from liger_perf_workflows.workflow import StageContext


def time_pytorch(context: StageContext[SearchRequest], profile: Profile, notebook: Notebook) -> None:
    kernel, search_record = context.request.kernel, notebook.search_record
    if search_record.machine.simulated:
        return
    if (source := definition_of(kernel, profile.casebook).pytorch_to_time) is None:
        notebook.note("The table has no PyTorch rows: the benchmark script's PyTorch version times more than the op.")
        return
    context.observer.step("Timing PyTorch and torch.compile", notebook.budget_spent(), context.request.max_variants)
    cause = ""
    # One shape, since torch.compile takes many seconds for each. It may crash the child that PyTorch shares with it.
    for compiled_pytorch in (True, False):
        experiment = Measure(
            kernel=kernel, cases=[search_record.shapes.headline], pytorch=source, compiled_pytorch=compiled_pytorch
        )
        try:
            notebook.update(pytorch_timings=context.lab.run(experiment).cases[0])
            break
        except (ExperimentFailed, CannotTime) as failure:
            cause = str(failure)
    timed = notebook.search_record.pytorch_timings
    readings = {
        "PyTorch": timed and timed.pytorch,
        "torch.compile": timed and timed.compiled,
    }
    if missing := [name for name, reading in readings.items() if not reading]:
        notebook.note(
            f"{' and '.join(missing)} could not be timed. {cause or (timed and timed.pytorch_failure)}".strip()
        )
