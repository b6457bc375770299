"""Imports the slow libraries once, then forks a child for each folder named on standard input.

It answers with the child's process id, and with its exit status when it ends.
"""

import contextlib
import gc
import importlib
import os
import sys
from pathlib import Path

from liger_perf_runners.exchange.child_task import LOG
from liger_perf_runners.isolation.linux import die_with_parent
from liger_perf_runners.isolation.sandbox import exit_status
from liger_perf_runners.supported import check_versions

_ALWAYS_PRELOADED = (
    "torch.distributed.tensor",
    "torch.profiler",
    "torch.utils.flop_counter",
    "scipy.special",
)


def serve(preloads: list[str]) -> None:
    # A runner that is killed must not leave a process on the GPU.
    die_with_parent()
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    # Imports make next to no garbage, and looking for it takes a quarter of their time.
    gc.disable()
    check_versions()
    from liger_perf_runners.child import main
    from liger_perf_runners.child.toolchain import compiler

    compiler.fingerprint_triton()
    for module in (*_ALWAYS_PRELOADED, *preloads):
        # Liger treats these as optional too.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    # Otherwise each collection in a child walks, and so copies, everything imported here.
    gc.freeze()
    gc.enable()
    for line in sys.stdin:
        if not (process := os.fork()):
            replies.close()
            _detach(folder := Path(line.rstrip("\n")))
            os._exit(main.start(folder))
        print(process, file=replies)
        print(exit_status(os.waitpid(process, 0)[1]), file=replies)


def _detach(folder: Path) -> None:
    os.setsid()
    die_with_parent()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    log = os.open(folder / LOG, os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)


if __name__ == "__main__":
    serve(sys.argv[1:])
