"""The system calls that Python 3.11 has no wrapper for, or none when built for an old glibc, as conda's is."""

import ctypes
import errno
import fcntl
import os
import platform
import signal
import socket
import struct
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)

NEW_USER, NEW_MOUNT, NEW_PID, NEW_NETWORK, NEW_IPC = 0x10000000, 0x20000, 0x20000000, 0x40000000, 0x8000000
BIND, RECURSIVE, PRIVATE = 0x1000, 0x4000, 0x40000

_PIDFD_OPEN, _MOUNT_SETATTR = 434, 442
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000
_READ_ONLY_NO_SETUID = 0x3
_DETACH = 2
_SET_DEATH_SIGNAL, _DROP_FROM_BOUNDING_SET, _NO_NEW_PRIVILEGES = 1, 24, 38
_CAPABILITY_VERSION_3 = 0x20080522
_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 0x1
_ALLOW_SEALING, _ADD_SEALS, _SEAL_SHRINK = 0x2, 1033, 0x2
_SET_SUBREAPER, _SET_SECCOMP, _FILTER = 36, 22, 2
_ARCHITECTURE_SETPGID_SETSID = {"x86_64": (0xC000003E, 109, 112), "aarch64": (0xC00000B7, 154, 157)}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_OTHER_ABI, _FAIL_WITH, _ALLOW = 0x40000000, 0x50000, 0x7FFF0000
_CREATE_RULES, _RESTRICT_SELF, _SIGNALS = 444, 446, 0x2


def unshare(flags: int) -> None:
    _call("unshare", _LIBC.unshare(flags))


def mount(source: Path | str, target: Path | str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    result = _LIBC.mount(*paths, kind.encode() or None, ctypes.c_ulong(flags), options.encode() or None)
    _call(f"mounting {source}", result)


def make_read_only(target: Path, recursive: bool = True) -> None:
    attributes = struct.pack("4Q", _READ_ONLY_NO_SETUID, 0, 0, 0)
    flags = _AT_RECURSIVE if recursive else 0
    size = ctypes.c_size_t(len(attributes))
    _call("mount_setattr", _LIBC.syscall(_MOUNT_SETATTR, _AT_FDCWD, os.fsencode(target), flags, attributes, size))


def replace_root(root: Path) -> None:
    os.chdir(root)
    # The old root ends up stacked on the new one, and is then taken away.
    _call("pivot_root", _LIBC.syscall(_PIVOT_ROOT[platform.machine()], b".", b"."))
    _call("umount", _LIBC.umount2(b".", _DETACH))
    os.chdir("/")


def raise_loopback() -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))


def drop_privileges() -> None:
    """Otherwise the owner of the namespaces could undo the mounts."""
    for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
        _prctl(_DROP_FROM_BOUNDING_SET, capability)
    _prctl(_NO_NEW_PRIVILEGES, 1)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    _call("capset", _LIBC.capset(header, bytes(24)))


def keep_descendants() -> None:
    """Orphans become this process's children, and none can leave its process group."""
    _prctl(_SET_SUBREAPER, 1)
    architecture, *leaving = _ARCHITECTURE_SETPGID_SETSID[platform.machine()]
    # Each is an opcode, the steps to skip if a test holds and if it doesn't, and a value.
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 0, 4, architecture), (_LOAD, 0, 0, 0), (_IF_AT_LEAST, 2, 0, _OTHER_ABI)]
    steps += [(_IF_EQUAL, 2, 0, leaving[0]), (_IF_EQUAL, 1, 2, leaving[1])]
    steps += [(_RETURN, 0, 0, action) for action in (_FAIL_WITH | errno.ENOSYS, _FAIL_WITH | 0, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    _call("seccomp", _LIBC.prctl(_SET_SECCOMP, ctypes.c_ulong(_FILTER), program))


def signal_only_descendants() -> None:
    """It does nothing before Linux 6.12, or where Landlock is off."""
    scopes = struct.pack("3Q", 0, 0, _SIGNALS)
    if (rules := _LIBC.syscall(_CREATE_RULES, scopes, ctypes.c_size_t(len(scopes)), 0)) >= 0:
        _call("landlock_restrict_self", _LIBC.syscall(_RESTRICT_SELF, rules, 0))
        os.close(rules)


def die_with_parent() -> None:
    _prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)


def open_process(process: int) -> int:
    """A descriptor that becomes readable when the process ends."""
    return _call("pidfd_open", _LIBC.syscall(_PIDFD_OPEN, process, 0))


def unshrinkable_memory(name: str, size: int) -> int:
    """A descriptor of shared memory. If one process could cut it short, the others would crash on reading it."""
    file = _call("memfd_create", _LIBC.memfd_create(name.encode(), _ALLOW_SEALING))
    os.ftruncate(file, size)
    fcntl.fcntl(file, _ADD_SEALS, _SEAL_SHRINK)
    return file


def _prctl(option: int, value: int) -> None:
    _call("prctl", _LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _call(name: str, result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name} failed: {os.strerror(ctypes.get_errno())}")
    return result
