"""Imports the slow libraries once, then forks a child for each folder named on standard input.

It answers with the child's process id, and with its exit status when it ends.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import signal
import sys
from pathlib import Path

from liger_perf_runners.assignment import LOG

_PR_SET_PDEATHSIG = 1
_ALWAYS_PRELOADED = ("torch.distributed.tensor", "torch._dynamo", "torch.profiler", "torch.utils.flop_counter")


def serve(preloads: list[str]) -> None:
    _die_with_parent()
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    from liger_perf_runners.worker import child

    for module in (*_ALWAYS_PRELOADED, *preloads):
        # Liger treats these as optional too.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    # Otherwise each collection in a child walks, and so copies, everything imported here.
    gc.freeze()
    for line in sys.stdin:
        if not (process := os.fork()):
            replies.close()
            _detach(folder := Path(line.rstrip("\n")))
            os._exit(child.perform(folder))
        print(process, file=replies)
        print(os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]), file=replies)


def _detach(folder: Path) -> None:
    os.setsid()
    _die_with_parent()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    log = os.open(folder / LOG, os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)


def _die_with_parent() -> None:
    # A runner that is killed must not leave a process on the GPU.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


if __name__ == "__main__":
    serve(sys.argv[1:])
