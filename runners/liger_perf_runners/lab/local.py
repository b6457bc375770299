"""The lab that workflows use: a scratch checkout, and child processes on a GPU or in a dry run."""

import compileall
import hashlib
import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar, cast

from pydantic import ValidationError

from liger_perf_runners.exchange.child_task import EXPERIMENT, LOG, TASK, ChildTask
from liger_perf_runners.exchange.compiling_notes import still_compiling
from liger_perf_runners.exchange.results import tail
from liger_perf_runners.isolation.confinement import Confinement
from liger_perf_runners.lab import children, hub, style
from liger_perf_runners.lab.checkout import add_folders, fingerprint, make_scratch_copy
from liger_perf_runners.lab.simulated_gpus import simulated_gpu
from liger_perf_runners.settings import load_settings
from liger_perf_workflows.lab import experiments
from liger_perf_workflows.lab.experiments import Cause, Experiment
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import CudaFailed, ExperimentFailed, OutOfTime
from liger_perf_workflows.liger.paths import Folder
from liger_perf_workflows.liger.releases import cache_folder
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.request import Device, GpuFamily
from liger_perf_workflows.workspace import Workspace

R = TypeVar("R", bound=Record)

# Slow imports that Liger makes when they are installed. The fork server pays for them once.
_SLOW_IMPORTS = {"transformers": "transformers.utils", "peft": "peft"}
_RECORDING_VERSION = 12

_log = logging.getLogger(__name__)


class LocalLab:
    def __init__(
        self,
        source: Path,
        commit: str,
        simulated: Machine | None,
        scratch: Path,
        on_machine: Callable[[Machine], None],
        trusted: bool,
        open_other: Callable[[str, bool], AbstractContextManager["LocalLab"]],
    ) -> None:
        self.commit = commit
        self._open_other = open_other
        self._settings = load_settings()
        if self._settings.verbose:
            logging.basicConfig(format="%(asctime)s %(message)s")
            _log.setLevel(logging.INFO)
        self.script_runs: str = self._settings.script_runs
        self._simulated = simulated
        self._scratch = scratch
        self._on_machine = on_machine
        self._source, self._checkout = source, scratch / "checkout"
        make_scratch_copy(source, self._checkout, scratch / "site")
        self._environment = children.child_environment(dry=simulated is not None)
        self._confinement = Confinement(self._settings, scratch, self._environment, trusted)
        self.runs_untrusted_code = self._confinement.runs_untrusted_code
        self.isolation_warning = self._confinement.warning
        utilities = "".join(map(self.read, self.files("src/liger_kernel/utils.py")))
        self._preloads = frozenset(module for name, module in _SLOW_IMPORTS.items() if name in utilities)
        self._has_bytecode = False
        self._machine: Machine | None = None

    def files(self, pattern: str) -> list[str]:
        return Folder(self._checkout).files(pattern)

    def read(self, path: str) -> str:
        return Folder(self._checkout).read(path)

    def at(self, commit: str, trusted: bool = True) -> AbstractContextManager["LocalLab"]:
        return self._open_other(commit, trusted)

    @contextmanager
    def with_patch(self, patch: Patch) -> Iterator["LocalLab"]:
        with tempfile.TemporaryDirectory(prefix="patched-", dir=self._scratch, ignore_cleanup_errors=True) as scratch:
            other = LocalLab(
                self._source, self.commit, self._simulated, Path(scratch), lambda _: None, False, self._open_other
            )
            patch.write_to(other._checkout)
            yield other

    def machine(self, kernel: str | None = None) -> Machine:
        if self._machine is None:
            try:
                self._machine = self.run(experiments.Identify(kernel=kernel))
            except CudaFailed:
                # One of the slow imports may have started CUDA, which a fork can't inherit.
                if not children.kept.stop_preloading():
                    raise
                return self.machine(kernel)
            self._on_machine(self._machine)
        return self._machine

    def restyle(self, patch: Patch) -> Patch:
        return style.restyle(self._checkout, patch)

    def undefined_names(self, patch: Patch) -> list[str]:
        return style.undefined_names(self._checkout, patch)

    def hub_config(self, model_id: str) -> str:
        return hub.hub_config(model_id)

    def run(self, experiment: Experiment[R]) -> R:
        if not self._preloads.issuperset(experiment.preloads):
            self._preloads, self._machine = self._preloads.union(experiment.preloads), None
            self.machine()
        obtain = self._recall if experiment.is_cached else self._perform
        return cast(R, obtain(experiment))

    def _recall(self, experiment: Experiment[R]) -> Record:
        kind = self.machine().model_dump(exclude={"card"})
        about = [_RECORDING_VERSION, fingerprint(self._checkout), kind, repr(experiment)]
        cache, key = Workspace(cache_folder() / "cases"), hashlib.sha256(repr(about).encode()).hexdigest()
        # One that is missing or damaged is made again.
        with suppress(Refusal):
            return cache.load(key, experiment.result)
        cache.save(key, result := self._perform(experiment))
        return result

    def _perform(self, experiment: Experiment[R]) -> Record:
        if experiment.switch and not getattr(self._settings, experiment.switch):
            return experiment.result.model_validate({"absent_because": "the runner's settings turn it off"})
        add_folders(self._source, self._checkout, experiment.large_folders)
        server = children.kept.server(self._environment, self._preloads)
        if not self._has_bytecode:
            # While the server starts. Children can't write the bytecode, and would each compile Liger again.
            compileall.compile_dir(self._checkout / "src", quiet=2)
            self._has_bytecode = True
        started, name = time.monotonic(), type(experiment).__name__
        with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=self._scratch, ignore_cleanup_errors=True) as parent:
            task = self._assign(experiment, Path(parent))
            try:
                result = experiment.result.model_validate_json(server.run(task.folder, task.seconds))
                _excuse_slow_compiler(result, task.folder)
                return result
            except ValidationError as error:
                raise ExperimentFailed("The process left a result that can't be read.") from error
            except ExperimentFailed:
                _log.info("The end of the child's output:\n%s", tail(task.folder / LOG))
                raise
            finally:
                _log.info("%s took %.1f s", name, time.monotonic() - started)

    def _assign(self, experiment: Experiment[R], parent: Path) -> ChildTask:
        simulated = simulated_gpu(GpuFamily.AUTO) if experiment.is_always_simulated else self._simulated

        def assign(folder: Path, patch: Patch | None, variant: Path | None = None) -> ChildTask:
            folder.mkdir()
            cache = self._confinement.compile_cache(patch)
            task = ChildTask(
                experiment=type(experiment).__name__,
                checkout=self._checkout,
                metadata=self._scratch / "site",
                folder=folder,
                simulated=simulated,
                interpreted=self._simulated is not None and experiment.is_interpreted,
                view=self._confinement.view(folder, cache, experiment.reads_counters),
                compile_cache=cache,
                shared_compile_cache=self._confinement.shared_compile_cache,
                seconds=getattr(self._settings, experiment.time_limit),
                variant=variant,
            )
            (folder / TASK).write_text(task.model_dump_json())
            (folder / EXPERIMENT).write_text(experiment.model_dump_json())
            return task

        if experiment.keeps_the_patch_apart:
            return assign(parent / "reference", None, assign(parent / "variant", experiment.patch).folder)
        return assign(parent / "child", experiment.patch)


def _excuse_slow_compiler(result: Record, folder: Path) -> None:
    """To the judge, a variant that is still being compiled looks like one that hangs."""
    if isinstance(result, experiments.Evidence):
        silent = any(check.cause is Cause.SILENT for check in result.cases)
        if silent and (cause := still_compiling(folder)):
            raise OutOfTime(f"The variant was not ready in time. {cause}")


@contextmanager
def open_lab(
    source: Path,
    commit: str,
    device: Device,
    family: GpuFamily = GpuFamily.AUTO,
    on_machine: Callable[[Machine], None] | None = None,
    trusted: bool = True,
    fetch: Callable[[str], Path] | None = None,
) -> Iterator[LocalLab]:
    """`trusted` is false for a checkout that no maintainer has merged, such as a pull request's head.

    `fetch` gives the folder of any other commit that `Lab.at` is asked for.
    """

    def open_other(other: str, is_trusted: bool) -> AbstractContextManager[LocalLab]:
        if fetch is None:
            raise Refusal(f"This runner was given one commit only, and can't fetch `{other}`.")
        return open_lab(fetch(other), other, device, family, None, is_trusted, fetch)

    simulated = simulated_gpu(family) if device is Device.CPU else None
    with tempfile.TemporaryDirectory(prefix="liger-perf-", ignore_cleanup_errors=True) as scratch:
        folder, report = Path(scratch).resolve(), on_machine or (lambda _: None)
        yield LocalLab(source, commit, simulated, folder, report, trusted, open_other)
