"""Runners as subprocesses of the bot, one for each GPU."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from liger_perf_bot.config.repository import Rules
from liger_perf_bot.config.settings import PREFIX, Settings
from liger_perf_bot.launchers import Launcher, RunnerStart, Slot, matching
from liger_perf_bot.launchers.processes import Processes
from liger_perf_bot.messages import failures
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Device, GpuFamily

RUN_JOB = (sys.executable, "-m", "liger_perf_runners", "run-job")

_FAMILY_BY_MAJOR = {"8": GpuFamily.AMPERE, "9": GpuFamily.HOPPER, "10": GpuFamily.BLACKWELL, "12": GpuFamily.BLACKWELL}
_PASSED_NAMES = {
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "TZ",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "VIRTUAL_ENV",
    "CC",
    "CXX",
}
_PASSED_NAMES |= {"LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH"}
_PASSED_PREFIXES = ("LIGER_", "PYTHON", "LC_", "CUDA_", "NVIDIA_", "NCCL_", "TRITON_", "TORCH", "PYTORCH_", "OMP_")


class LocalLauncher(Launcher):
    def __init__(
        self, settings: Settings, command: Sequence[str] = RUN_JOB, environment: Mapping[str, str] | None = None
    ) -> None:
        self._command = command
        self._environment = {**_inherited_environment(), **(environment or {})}
        self._is_only_replica = settings.database_url is None
        self._processes = Processes(settings.data_folder / "logs")
        on_gpus = settings.device is Device.CUDA
        installed = _installed_gpus(self._environment) if on_gpus else {}
        self._gpus = settings.gpus or (visible_gpus(self._environment) if on_gpus else [])
        # With no GPU a runner still starts, so that its pre-flight says what is missing.
        cards = [installed.get(gpu, (gpu, GpuFamily.AUTO)) for gpu in self._gpus or [settings.device]]
        self._slots = [Slot(f"{socket.gethostname()}/{card}", family, n) for n, (card, family) in enumerate(cards)]

    def slots(self, wanted: GpuFamily, rules: Rules) -> list[Slot]:
        found = matching(self._slots, wanted)
        if not found and self._is_only_replica:
            raise Refusal(failures.no_such_gpu(wanted, sorted({slot.family for slot in self._slots})))
        return [slot for slot in found if slot.name not in self._processes.slots]

    def start(self, launch: RunnerStart) -> None:
        # Its TMPDIR, since a runner that is killed can't delete its own scratch checkouts.
        scratch = tempfile.TemporaryDirectory(
            prefix="liger-perf-", dir=self._environment.get("TMPDIR"), ignore_cleanup_errors=True
        )
        # An index means to CUDA what it means to nvidia-smi only in this order.
        order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        gpu = {"CUDA_VISIBLE_DEVICES": self._gpus[launch.slot.index], **order} if self._gpus else {}
        environment = {**self._environment, **gpu, "TMPDIR": scratch.name}
        self._processes.start(launch, self._command, environment, scratch.cleanup)

    def processes(self) -> Mapping[str, str | None]:
        statuses = self._processes.statuses()
        return {name: None if status is None else failures.runner_exited(status) for name, status in statuses.items()}

    def stop(self, name: str) -> None:
        self._processes.stop(name)

    def close(self) -> list[str]:
        names = list(self._processes.statuses())
        for name in names:
            self._processes.stop(name)
        self._processes.wait_for_those_stopped()
        return names


def visible_gpus(environment: Mapping[str, str]) -> list[str]:
    uuids = list(dict.fromkeys(uuid for uuid, _ in _installed_gpus(environment).values()))
    chosen = environment.get("CUDA_VISIBLE_DEVICES")
    return uuids if chosen is None or not uuids else [gpu for gpu in chosen.split(",") if gpu not in ("", "-1")]


def _installed_gpus(environment: Mapping[str, str]) -> dict[str, tuple[str, GpuFamily]]:
    """Each GPU's UUID and family, by its index and by its UUID."""
    query = ["nvidia-smi", "--query-gpu=index,uuid,compute_cap", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, env=environment, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    rows = [row for line in listing.splitlines() if len(row := line.replace(" ", "").split(",")) == 3]
    return {
        name: (uuid, _FAMILY_BY_MAJOR.get(capability.partition(".")[0], GpuFamily.AUTO))
        for index, uuid, capability in rows
        for name in (index, uuid)
    }


def _inherited_environment() -> dict[str, str]:
    passed = {
        name: value
        for name, value in os.environ.items()
        if (name in _PASSED_NAMES or name.startswith(_PASSED_PREFIXES)) and not name.upper().startswith(PREFIX)
    }
    if paths := passed.get("PYTHONPATH"):
        # The runner's children work in other folders.
        passed["PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths.split(os.pathsep))
    return passed
