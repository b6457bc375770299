"""Runners as subprocesses of the bot, one for each GPU."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from liger_perf_bot import messages
from liger_perf_bot.launchers import Launch
from liger_perf_bot.settings import PREFIX, Settings
from liger_perf_workflows import wire
from liger_perf_workflows.request import Device, GpuFamily

RUN_JOB = (sys.executable, "-m", "liger_perf_runners", "run-job")

_GRACE_SECONDS = 15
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


@dataclass(frozen=True)
class _Runner:
    process: subprocess.Popen[bytes]
    slot: int
    # Its TMPDIR, since a runner that is killed can't delete its own scratch checkouts.
    scratch: tempfile.TemporaryDirectory[str]


class LocalLauncher:
    def __init__(
        self, settings: Settings, command: Sequence[str] = RUN_JOB, environment: Mapping[str, str] | None = None
    ) -> None:
        self._command = command
        self._environment = {**_inherited_environment(), **(environment or {})}
        self._slots = _slots(settings, self._environment)
        self._runners: dict[str, _Runner] = {}
        self._stopping: set[str] = set()
        self.logs = settings.data_folder / "logs"

    def has_room(self, gpu: GpuFamily) -> bool:
        # The runner's pre-flight answers a request for a family that this machine lacks.
        return bool(self._free_slots())

    def start(self, launch: Launch) -> None:
        slot = self._free_slots()[0]
        scratch = tempfile.TemporaryDirectory(
            prefix="liger-perf-", dir=self._environment.get("TMPDIR"), ignore_cleanup_errors=True
        )
        job = {wire.URL_VARIABLE: launch.bot_url, wire.TOKEN_VARIABLE: launch.token, "TMPDIR": scratch.name}
        self.logs.mkdir(parents=True, exist_ok=True)
        with (self.logs / f"{launch.name}.log").open("wb") as log:
            process = subprocess.Popen(
                self._command,
                env={**self._environment, **self._slots[slot], **job},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._runners[launch.name] = _Runner(process, slot, scratch)

    def death(self, name: str) -> str | None:
        status = self._runners[name].process.poll() if name in self._runners else None
        return None if status is None else messages.runner_exited(status)

    def stop(self, name: str) -> None:
        if name in self._runners and name not in self._stopping:
            self._stopping.add(name)
            threading.Thread(target=self._end, args=[name], daemon=True).start()

    def close(self) -> None:
        for name in list(self._runners):
            self._end(name)

    def _end(self, name: str) -> None:
        if runner := self._runners.get(name):
            runner.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                runner.process.wait(_GRACE_SECONDS)
            # A runner that was killed leaves children, which would go on using the GPU.
            with suppress(ProcessLookupError):
                os.killpg(runner.process.pid, signal.SIGKILL)
            runner.process.wait()
            runner.scratch.cleanup()
        self._runners.pop(name, None)
        self._stopping.discard(name)

    def _free_slots(self) -> list[int]:
        taken = {runner.slot for runner in list(self._runners.values())}
        return [slot for slot in range(len(self._slots)) if slot not in taken]


def visible_gpus(environment: Mapping[str, str]) -> list[str]:
    try:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        installed = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []
    chosen = environment.get("CUDA_VISIBLE_DEVICES")
    return installed if chosen is None else [gpu for gpu in chosen.split(",") if gpu not in ("", "-1")]


def _slots(settings: Settings, environment: Mapping[str, str]) -> list[dict[str, str]]:
    """What each slot adds to a runner's environment."""
    if settings.device is Device.CPU:
        return [{}]
    if settings.gpus:
        return [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in settings.gpus]
    gpus = visible_gpus(environment)
    # With no GPU a runner still starts, so that its pre-flight says what is missing.
    return [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus] if len(gpus) > 1 else [{}]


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
