"""The programs that a replica has started for launches."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from liger_perf_bot.launchers import RunnerStart
from liger_perf_workflows import wire

_GRACE_SECONDS = 15


@dataclass
class _Process:
    popen: subprocess.Popen[bytes]
    slot: str
    clean_up: Callable[[], None]
    ending: threading.Thread | None = None


class Processes:
    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._processes: dict[str, _Process] = {}

    def start(
        self, launch: RunnerStart, command: Sequence[str], environment: Mapping[str, str], clean_up: Callable[[], None]
    ) -> None:
        job = {wire.URL_VARIABLE: launch.bot_url, wire.TICKET_VARIABLE: launch.ticket}
        self._logs.mkdir(parents=True, exist_ok=True)
        with (self._logs / f"{launch.name}.log").open("wb") as log:
            popen = subprocess.Popen(
                command,
                env={**environment, **job},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._processes[launch.name] = _Process(popen, launch.slot.name, clean_up)

    @property
    def slots(self) -> set[str]:
        """A runner that is still winding down has its GPU, though its job has let go of it."""
        return {process.slot for process in list(self._processes.values())}

    def statuses(self) -> dict[str, int | None]:
        return {name: each.popen.poll() for name, each in list(self._processes.items()) if not each.ending}

    def stop(self, name: str) -> None:
        process = self._processes.get(name)
        if process and not process.ending:
            process.ending = threading.Thread(target=self._end, args=[name, process], daemon=True)
            process.ending.start()

    def wait_for_those_stopped(self) -> None:
        for process in list(self._processes.values()):
            if process.ending:
                process.ending.join()

    def _end(self, name: str, process: _Process) -> None:
        try:
            process.popen.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.popen.wait(_GRACE_SECONDS)
            # A runner that was killed leaves children, which would go on using the GPU.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.popen.pid, signal.SIGKILL)
            process.popen.wait()
            process.clean_up()
        finally:
            del self._processes[name]
