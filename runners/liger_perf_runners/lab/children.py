"""Runs each experiment in a child process of its own, forked from a server that has already imported torch."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from pathlib import Path

from liger_perf_runners.exchange.compiling_notes import still_compiling
from liger_perf_runners.exchange.results import last_line, read_result
from liger_perf_workflows.lab.protocol import ExperimentFailed, OutOfTime

_PASSED_ON = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CC", "CXX", "USER")
_PASSED_ON_PREFIXES = ("CUDA_", "NVIDIA_", "TRITON_", "OPENBLAS_", "LIGER_FUSED_")
# The interpreter makes and frees a block's worth at every step, and new pages cost more than its arithmetic.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


def child_environment(dry: bool) -> dict[str, str]:
    """An allow-list, so that no token of the runner's reaches kernel code. It names no checkout."""
    passed = {
        name: value
        for name, value in os.environ.items()
        if (name in _PASSED_ON or name.startswith(_PASSED_ON_PREFIXES)) and name != "TRITON_INTERPRET"
    }
    inherited = [Path(entry).absolute() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    passed |= {"CUDA_VISIBLE_DEVICES": "", "OPENBLAS_NUM_THREADS": "1", **_KEEP_FREED_MEMORY} if dry else {}
    return passed | {
        "PYTHONPATH": os.pathsep.join(map(str, inherited)),
        "PYTHONUNBUFFERED": "1",
        "TRITON_CACHE_MANAGER": "liger_perf_runners.child.toolchain.compile_cache:LayeredCache",
        # Otherwise asking whether CUDA is available starts it, and a started CUDA doesn't survive a fork.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        # A pool of compilers takes longer to start than one op takes to compile.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # Otherwise each child would tune an autotuned kernel again, which can take minutes.
        "TRITON_CACHE_AUTOTUNING": "1",
        # LLVM's OpenMP, which conda's torch has, registers each fork by its id. All sandboxes begin with the same one.
        "KMP_INIT_AT_FORK": "FALSE",
        "HF_HUB_OFFLINE": "1",
        "MPLBACKEND": "Agg",
    }


class ForkServer:
    """It runs outside the sandbox, so it imports nothing of a checkout's."""

    def __init__(self, environment: dict[str, str], preloads: frozenset[str]) -> None:
        self._environment, self.preloads = environment, preloads
        # A file with no name, since a runner that is killed would leave it behind.
        with tempfile.TemporaryFile() as log:
            self._log = os.dup(log.fileno())
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "liger_perf_runners.child.fork_server", *sorted(preloads)],
            env=environment,
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
            start_new_session=True,
        )
        self.close = weakref.finalize(self, _stop, self._process, self._log)

    def serves(self, environment: dict[str, str], preloads: frozenset[str]) -> bool:
        return self._process.poll() is None and environment == self._environment and preloads <= self.preloads

    def run(self, folder: Path, seconds: float) -> bytes:
        """The result that the child left in `folder`."""
        try:
            status = self._run(folder, seconds)
        except BaseException:
            # Its next reply would be taken for another child's.
            self.close()
            raise
        if status is None:
            raise OutOfTime(f"It did not finish within {seconds:g} s. {still_compiling(folder)}".strip())
        return read_result(folder, status)

    def _run(self, folder: Path, seconds: float) -> int | None:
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
        return status

    def _reply(self, seconds: float | None) -> int | None:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], seconds)[0]:
            return None
        if not (line := self._process.stdout.readline()):
            raise ExperimentFailed(f"The runner could not start torch and Triton: {last_line(self._log)}")
        return int(line)


class _Kept(threading.local):
    """One server for all the labs of a thread: it takes seconds to start, and dies with the thread that started it."""

    def __init__(self) -> None:
        self._server: ForkServer | None = None
        self._may_preload = True

    def server(self, environment: dict[str, str], preloads: frozenset[str]) -> ForkServer:
        preloads = preloads if self._may_preload else frozenset()
        if self._server is None or not self._server.serves(environment, preloads):
            self._close()
            self._server = ForkServer(environment, preloads)
        return self._server

    def stop_preloading(self) -> bool:
        """False if there was nothing to leave out."""
        if self._server is None or not self._server.preloads:
            return False
        self._may_preload = False
        self._close()
        return True

    def _close(self) -> None:
        if self._server:
            self._server.close()


kept = _Kept()


def _stop(process: "subprocess.Popen[bytes]", log: int) -> None:
    process.kill()
    process.communicate()
    os.close(log)
