"""Times PyTorch and torch.compile for the table. No verdict rests on them, so their failure ends nothing."""

from liger_perf_workflows.lab.experiments import Measure
from liger_perf_workflows.lab.protocol import CannotTime, ExperimentFailed
from liger_perf_workflows.liger.pytorch_versions import peer_source
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.records import Profile
from liger_perf_workflows.workflow import StageContext


def measure_peers(context: StageContext, profile: Profile, notebook: Notebook) -> None:
    kernel, comparison = context.request.kernel, notebook.comparison
    if comparison.machine.simulated:
        return
    if (source := peer_source(profile.casebook.script)) is None:
        notebook.note("The table has no PyTorch rows: the benchmark script's own peer times more than the op.")
        return
    context.observer.step("Timing PyTorch and torch.compile", notebook.budget_spent(), context.request.max_variants)
    cause = ""
    # One shape, since torch.compile takes many seconds for each. It may crash the child that PyTorch shares with it.
    for compiled_peer in (True, False):
        experiment = Measure(
            kernel=kernel, cases=[comparison.shapes.headline], peer=source, compiled_peer=compiled_peer
        )
        try:
            notebook.update(peers=context.lab.run(experiment).cases[0])
            break
        except (ExperimentFailed, CannotTime) as failure:
            cause = str(failure)
    peers = notebook.comparison.peers
    readings = {"PyTorch": peers and peers.peer, "torch.compile": peers and peers.compiled}
    if missing := [name for name, reading in readings.items() if not reading]:
        notebook.note(f"{' and '.join(missing)} could not be timed. {cause or (peers and peers.peer_failure)}".strip())
