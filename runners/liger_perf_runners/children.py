"""Runs each experiment in a child process of its own, forked from a server that has already imported torch."""

import contextlib
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

from liger_perf_runners.child_files import last_line, read_result
from liger_perf_workflows.lab import ExperimentFailed

_PASSED_ON = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CC", "CXX", "USER")
_PASSED_ON_PREFIXES = ("CUDA_", "NVIDIA_", "TRITON_", "OPENBLAS_", "LIGER_FUSED_")


def child_environment(import_paths: list[Path]) -> dict[str, str]:
    """An allow-list, so that no token of the runner's reaches kernel code."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if (name in _PASSED_ON or name.startswith(_PASSED_ON_PREFIXES)) and name != "TRITON_INTERPRET"
    }
    inherited = [Path(entry).absolute() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return kept | {
        "PYTHONPATH": os.pathsep.join(map(str, [*import_paths, *inherited])),
        "PYTHONUNBUFFERED": "1",
        "TRITON_CACHE_MANAGER": "liger_perf_runners.worker.compile_cache:LayeredCache",
        # Otherwise asking whether CUDA is available starts it, and a started CUDA doesn't survive a fork.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        # A pool of compilers takes longer to start than one op takes to compile.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # Otherwise each child would tune an autotuned kernel again, which can take minutes.
        "TRITON_CACHE_AUTOTUNING": "1",
        "HF_HUB_OFFLINE": "1",
        "MPLBACKEND": "Agg",
    }


class ForkServer:
    def __init__(self, environment: dict[str, str], preloads: list[str], log: Path) -> None:
        self._log = log
        with log.open("ab") as stderr:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "liger_perf_runners.worker.server", *preloads],
                env=environment,
                cwd=log.parent,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                bufsize=0,
                start_new_session=True,
            )

    def run(self, folder: Path, seconds: float) -> bytes:
        """The result that the child left in `folder`."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # The missing reply says so, with the server's log.
            self._process.stdin.write(f"{folder}\n".encode())
        child = self._reply(None)
        assert child is not None
        try:
            status = self._reply(seconds)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)
        if status is None:
            self._reply(None)
            raise ExperimentFailed(f"It did not finish within {seconds:g} s.")
        return read_result(folder, status)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _reply(self, seconds: float | None) -> int | None:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], seconds)[0]:
            return None
        if not (line := self._process.stdout.readline()):
            raise ExperimentFailed(f"The runner could not start torch and Triton: {last_line(self._log)}")
        return int(line)
