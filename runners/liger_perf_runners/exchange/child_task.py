"""The files through which a runner and a child process talk. JSON, since a child's output is not trusted."""

from pathlib import Path

from liger_perf_runners.isolation.view import View
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import CannotTime, CudaFailed, ExperimentFailed
from liger_perf_workflows.record import Record

TASK = "task.json"
EXPERIMENT = "experiment.json"
RESULT = "result.json"
FAILURE = "failure.txt"
# The file that a child leaves says what its parent is to raise.
FAILURES: dict[type[BaseException], str] = {
    CannotTime: "cannot_time.txt",
    CudaFailed: "cuda_failed.txt",
    ExperimentFailed: FAILURE,
}
LOG = "log.txt"


class ChildTask(Record):
    experiment: str
    checkout: Path
    # A folder that makes the checkout look installed.
    metadata: Path
    # This child's own scratch folder, which holds the files named above.
    folder: Path
    # The GPU to pretend to be, in a dry run.
    simulated: Machine | None
    interpreted: bool
    # None where the child isn't isolated.
    view: View | None
    compile_cache: Path
    # Compiled by trusted code alone, and read-only for any other.
    shared_compile_cache: Path
    seconds: float
    # For a verification: the folder of the second child, the only one that runs the variant.
    variant: Path | None = None

    @property
    def device(self) -> str:
        return "cpu" if self.simulated else "cuda"
