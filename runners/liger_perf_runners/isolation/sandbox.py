"""Runs a function in namespaces of its own: no network, no other processes, and only the files of a view.

It forks and never executes a new program, so that the function keeps what its parent has already imported.
"""

import functools
import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from liger_perf_runners.isolation import linux
from liger_perf_runners.isolation.memory_limit import wait_within
from liger_perf_runners.isolation.view import View

# Exit statuses from here up stand for the signal that ended the function, as in a shell.
SIGNALLED = 128
_DEVICES = ("null", "zero", "full", "random", "urandom", "nvidia*", "dxg")
# A runner that is root could write to these, which set things for the whole machine.
_MACHINE_WIDE = ("sys", "sysrq-trigger", "irq", "bus", "driver")


def fork(work: Callable[[], int]) -> int:
    """Returns the id of a process that exits with what `work` returns, or dies with this one."""
    if not (process := os.fork()):
        _exit_with(work)
    return process


def wait(process: int) -> int:
    return exit_status(os.waitpid(process, 0)[1])


def exit_status(waited: int) -> int:
    status = os.waitstatus_to_exitcode(waited)
    return status if status >= 0 else SIGNALLED - status


def run_isolated(work: Callable[[], int], view: View) -> int:
    """The caller must have one thread, and is left in the new namespaces."""
    user, group = os.getuid(), os.getgid()
    processes = linux.NEW_PID * view.has_own_processes
    linux.unshare(linux.NEW_USER | linux.NEW_MOUNT | linux.NEW_NETWORK | linux.NEW_IPC | processes)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)

    def first_process() -> int:
        _change_root(view)
        # Liger's tests start processes that talk to each other.
        linux.raise_loopback()
        linux.drop_privileges()
        if not view.has_own_processes:
            # Whoever started the sandbox ends its process group.
            linux.keep_descendants()
        # A namespace's first process ignores most signals, and takes all others with it when it ends.
        return exit_status(wait_within(fork(confined_work), view.memory_bytes))

    def confined_work() -> int:
        if not view.has_own_processes:
            linux.signal_only_descendants()
        return work()

    return wait(fork(first_process))


def obstacle() -> str:
    """Why this machine can't isolate; empty if it can."""
    return "" if can_have_own_processes() else _failure(has_own_processes=False)


def can_have_own_processes() -> bool:
    """Not where part of /proc is covered, as NVIDIA's container runtime does."""
    return not _failure(has_own_processes=True)


@functools.cache
def _failure(has_own_processes: bool) -> str:
    command = [sys.executable, "-P", "-m", __name__, str(int(has_own_processes))]
    trial = subprocess.run(command, capture_output=True, text=True)
    return (trial.stderr.strip().rpartition("\n")[2].rpartition("] ")[2] or "no message") if trial.returncode else ""


def _exit_with(work: Callable[[], int]) -> NoReturn:
    status = 1
    try:
        linux.die_with_parent()
        status = work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _change_root(view: View) -> None:
    linux.mount("none", "/", flags=linux.RECURSIVE | linux.PRIVATE)
    root = view.writable[0] / "root"
    root.mkdir()
    linux.mount("tmpfs", root, "tmpfs")
    for folder in ("tmp", "dev/shm", "proc"):
        (root / folder).mkdir(parents=True)
    for folder in ("tmp", "dev/shm"):
        linux.mount("tmpfs", root / folder, "tmpfs", options=f"size={view.memory_bytes // 4}")
    for path in _outermost(view.readable):
        linux.make_read_only(_show(path, root))
    for path in view.writable:
        # Not recursive: the new root itself is mounted below the first of these.
        _show(path, root, flags=linux.BIND)
    for device in (device for pattern in _DEVICES for device in Path("/dev").glob(pattern)):
        _show(device, root)
    (root / "dev/fd").symlink_to("/proc/self/fd")
    linux.mount("proc", root / "proc", "proc") if view.has_own_processes else _borrow_proc(root)
    for path in (root / "proc" / name for name in _MACHINE_WIDE):
        if path.exists():
            linux.mount(path, path, flags=linux.BIND | linux.RECURSIVE)
            linux.make_read_only(path)
    linux.make_read_only(root, recursive=False)
    linux.replace_root(root)


def _borrow_proc(root: Path) -> None:
    """With the processes so far covered. In a PID namespace it would break CUDA, which looks up its threads by id."""
    _show(Path("/proc"), root)
    (empty := root / "empty").mkdir(mode=0)
    for process in (root / "proc").glob("[0-9]*"):
        if process.name != str(os.getpid()):
            # It may have ended.
            with suppress(OSError):
                linux.mount(empty, process, flags=linux.BIND)
                linux.make_read_only(process)


def _outermost(paths: list[Path]) -> list[Path]:
    """Each path under its own name and its real one, less those inside another."""
    both = {*paths, *(path.resolve() for path in paths)}
    return sorted(path for path in both if both.isdisjoint(path.parents))


def _show(path: Path, root: Path, flags: int = linux.BIND | linux.RECURSIVE) -> Path:
    target = root / path.relative_to("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists():
        target.mkdir() if path.is_dir() else target.touch()
    linux.mount(path, target, flags=flags)
    return target


def try_out(work: Callable[[], int], readable: list[Path], has_own_processes: bool) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        writable = [Path(scratch).resolve()]
        view = View(readable=readable, writable=writable, memory_bytes=2**40, has_own_processes=has_own_processes)
        return wait(fork(lambda: run_isolated(work, view)))


if __name__ == "__main__":
    sys.exit(try_out(lambda: 0, [Path("/sys")], sys.argv[1] == "1"))
