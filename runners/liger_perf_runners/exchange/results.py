"""Reads what a child left in its folder. It may have left a link to a secret, a pipe or gigabytes."""

import os
import signal
import stat
from pathlib import Path

from liger_perf_runners.exchange.child_task import FAILURE, FAILURES, LOG, RESULT
from liger_perf_runners.isolation.sandbox import SIGNALLED
from liger_perf_workflows.lab.protocol import ExperimentFailed

_MOST_RESULT_BYTES = 2**27
_MOST_MESSAGE_BYTES = 4000
_WARILY = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def read_result(folder: Path, status: int) -> bytes:
    for failure, name in FAILURES.items():
        if message := tail(folder / name):
            raise failure(message)
    if status or not (result := _end_of(folder / RESULT, _MOST_RESULT_BYTES)):
        raise ExperimentFailed(f"The process {ending(folder, status)}")
    return result


def ending(folder: Path, status: int) -> str:
    killed = status - SIGNALLED in set(signal.Signals)
    how = f"was killed by {signal.Signals(status - SIGNALLED).name}" if killed else f"exited with status {status}"
    return f"{how}: {tail(folder / FAILURE)[:500] or last_line(folder / LOG)}"


def tail(file: Path | int) -> str:
    return _end_of(file, _MOST_MESSAGE_BYTES).decode(errors="replace").strip()


def last_line(log: Path | int) -> str:
    return tail(log).rpartition("\n")[2][:500] or "it printed nothing"


def _end_of(file: Path | int, most_bytes: int) -> bytes:
    try:
        descriptor = os.dup(file) if isinstance(file, int) else os.open(file, _WARILY)
    except OSError:
        return b""
    try:
        about = os.fstat(descriptor)
        size = min(about.st_size, most_bytes)
        return os.pread(descriptor, size, about.st_size - size) if stat.S_ISREG(about.st_mode) else b""
    finally:
        os.close(descriptor)
