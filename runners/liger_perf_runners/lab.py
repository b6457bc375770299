"""The lab that workflows use: a scratch checkout, and child processes on a GPU or in a dry run."""

import hashlib
import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar, cast

from pydantic import ValidationError

from liger_perf_runners import nsight, style
from liger_perf_runners.assignment import ASSIGNMENT, EXPERIMENT, LOG, Assignment
from liger_perf_runners.checkout import fingerprint, make_scratch_copy
from liger_perf_runners.children import ForkServer, child_environment, tail
from liger_perf_runners.settings import load_settings
from liger_perf_runners.simulated_gpus import simulated_gpu
from liger_perf_workflows import experiments
from liger_perf_workflows.experiments import Experiment
from liger_perf_workflows.lab import ExperimentFailed
from liger_perf_workflows.machine import Machine
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record
from liger_perf_workflows.releases import cache_folder
from liger_perf_workflows.request import Device, GpuFamily
from liger_perf_workflows.workspace import Workspace

R = TypeVar("R", bound=Record)

# Slow imports that Liger makes when they are installed. The fork server pays for them once.
_SLOW_IMPORTS = {"transformers": "transformers.utils", "peft": "peft"}
_INTERPRETED = (experiments.Verify, experiments.RunTests)
_CACHED = (experiments.RecordScript, experiments.RecordTests)
_RECORDING_VERSION = 2

_log = logging.getLogger(__name__)


class LocalLab:
    def __init__(
        self, source: Path, commit: str, simulated: Machine | None, scratch: Path, on_machine: Callable[[Machine], None]
    ) -> None:
        self.commit = commit
        self._settings = load_settings()
        if self._settings.verbose:
            logging.basicConfig(format="%(asctime)s %(message)s")
            _log.setLevel(logging.INFO)
        self.script_runs: str = self._settings.script_runs
        self.runs_untrusted_code = self._settings.isolation == "off"
        self._simulated = simulated
        self._scratch = scratch
        self._on_machine = on_machine
        self._checkout = scratch / "checkout"
        make_scratch_copy(source, self._checkout, scratch / "site")
        self._environment = child_environment([self._checkout / "src", scratch / "site"], cache_folder() / "triton")
        utilities = "".join(map(self.read, self.files("src/liger_kernel/utils.py")))
        self._preloads = [module for name, module in _SLOW_IMPORTS.items() if name in utilities]
        self._servers: dict[bool, ForkServer] = {}
        self._machine: Machine | None = None

    def files(self, pattern: str) -> list[str]:
        return sorted(path.relative_to(self._checkout).as_posix() for path in self._checkout.glob(pattern))

    def read(self, path: str) -> str:
        return (self._checkout / path).read_bytes().decode()

    def machine(self, kernel: str) -> Machine:
        if self._machine is None:
            try:
                self._machine = self.run(experiments.Identify(kernel=kernel))
            except ExperimentFailed as failure:
                if "CUDA" not in str(failure) or "NVIDIA" in str(failure) or not self._preloads:
                    raise
                # One of the slow imports may have started CUDA, which a fork can't inherit.
                self.close()
                self._preloads = []
                return self.machine(kernel)
            self._on_machine(self._machine)
        return self._machine

    def restyle(self, patch: Patch) -> Patch:
        return style.restyle(self._checkout, patch)

    def run(self, experiment: Experiment[R]) -> R:
        obtain = self._recall if type(experiment) in _CACHED else self._perform
        return cast(R, obtain(experiment))

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def _recall(self, experiment: Experiment[R]) -> Record:
        about = [_RECORDING_VERSION, fingerprint(self._checkout), self.machine(experiment.kernel), repr(experiment)]
        cache, key = Workspace(cache_folder() / "cases"), hashlib.sha256(repr(about).encode()).hexdigest()
        if not cache.has(key):
            cache.save(key, self._perform(experiment))
        return cache.load(key, experiment.result)

    def _perform(self, experiment: Experiment[R]) -> Record:
        folder = Path(tempfile.mkdtemp(prefix=f"{type(experiment).__name__}-", dir=self._scratch))
        assignment = Assignment(
            experiment=type(experiment).__name__, checkout=self._checkout, folder=folder, simulated=self._simulated
        )
        (folder / ASSIGNMENT).write_text(assignment.model_dump_json())
        (folder / EXPERIMENT).write_text(experiment.model_dump_json())
        started = time.monotonic()
        try:
            return self._in_child(experiment, folder)
        except ExperimentFailed:
            _log.info("The end of the child's output:\n%s", tail(folder / LOG))
            raise
        finally:
            _log.info("%s took %.1f s", assignment.experiment, time.monotonic() - started)
            shutil.rmtree(folder, ignore_errors=True)

    def _in_child(self, experiment: Experiment[R], folder: Path) -> Record:
        if isinstance(experiment, experiments.ReadCounters):
            if not self._settings.nsight:
                return experiments.Counters(absent_because="the runner's settings turn it off")
            return nsight.read_counters(folder, self._environment)
        is_gate = isinstance(experiment, experiments.RunTests)
        seconds = self._settings.gate_seconds if is_gate else self._settings.experiment_seconds
        server = self._server(interpreting=bool(self._simulated) and isinstance(experiment, _INTERPRETED))
        try:
            return experiment.result.model_validate_json(server.run(folder, seconds))
        except ValidationError as error:
            raise ExperimentFailed("The process left a result that can't be read.") from error

    def _server(self, interpreting: bool) -> ForkServer:
        # Triton chooses between compiling and interpreting when it is imported.
        if interpreting not in self._servers:
            environment = self._environment | ({"TRITON_INTERPRET": "1"} if interpreting else {})
            if self._simulated:
                environment |= {"CUDA_VISIBLE_DEVICES": ""}
            self._servers[interpreting] = ForkServer(environment, self._preloads, self._scratch / "server.log")
        return self._servers[interpreting]


@contextmanager
def open_lab(
    source: Path,
    commit: str,
    device: Device,
    family: GpuFamily = GpuFamily.AUTO,
    on_machine: Callable[[Machine], None] | None = None,
) -> Iterator[LocalLab]:
    simulated = simulated_gpu(family) if device is Device.CPU else None
    with tempfile.TemporaryDirectory(prefix="liger-perf-", ignore_cleanup_errors=True) as scratch:
        lab = LocalLab(source, commit, simulated, Path(scratch).resolve(), on_machine or (lambda _: None))
        try:
            yield lab
        finally:
            lab.close()
