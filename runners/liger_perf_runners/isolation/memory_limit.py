"""Holds a sandbox's processes to a limit of host memory.

A limit on address space won't do, since CUDA reserves far more than it uses.
"""

import os
import re
import select
import signal
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from liger_perf_runners.isolation.linux import open_process

_SECONDS_BETWEEN_LOOKS = 0.25


def wait_within(process: int, limit_bytes: int) -> int:
    """Returns `waitpid`'s status. All the caller's descendants count, so orphans have to come to it."""
    ended = open_process(process)
    while not select.select([ended], [], [], _SECONDS_BETWEEN_LOOKS)[0]:
        # The first sum is quick, but counts a page once for each process that shares it.
        if _total("status", "Rss(?:Anon|Shmem)") > limit_bytes < _total("smaps_rollup", "Pss_(?:Anon|Shmem)"):
            print(f"it used more than the limit of {limit_bytes / 2**30:g} GB of memory", file=sys.stderr, flush=True)
            os.kill(process, signal.SIGKILL)
            break
    return os.waitpid(process, 0)[1]


def _total(file: str, fields: str) -> int:
    kilobytes = 0
    for process in _family():
        with suppress(OSError):
            kilobytes += sum(map(int, re.findall(rf"(?m)^{fields}:\s+(\d+)".encode(), (process / file).read_bytes())))
    return kilobytes * 1024


def _family() -> list[Path]:
    children = defaultdict[int, list[int]](list)
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            children[int((process / "stat").read_bytes().rpartition(b")")[2].split()[1])].append(int(process.name))
    found = [os.getpid()]
    for each in found:
        found += children.pop(each, [])
    return [Path("/proc", str(each)) for each in found]
