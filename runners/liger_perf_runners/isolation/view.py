"""What kernel code may see of the runner's machine."""

import os
import shutil
import sys
from pathlib import Path

from liger_perf_workflows.record import Record

# Not all of /usr or /etc: applications keep their keys there too.
_SYSTEM = (
    "/bin",
    "/sbin",
    "/lib*",
    "/sys",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib*",
    "/usr/include",
    "/usr/share",
    "/usr/local/bin",
    "/usr/local/lib*",
    "/usr/local/include",
    "/usr/local/cuda*",
    "/usr/local/nvidia",
    "/opt/nvidia",
    "/etc/ld.so.*",
    "/etc/alternatives",
    "/etc/fonts",
    "/etc/group",
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/passwd",
)
_PYTHON = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_TOOLS = ("gcc", "cc", "ncu", "compute-sanitizer")
_OWN_PACKAGES = ("liger_perf_runners", "liger_perf_workflows")


class View(Record):
    readable: list[Path]
    writable: list[Path]
    memory_bytes: int
    # False where Linux won't mount a new /proc, and so there can be no PID namespace.
    has_own_processes: bool = True


def toolchain_paths(environment: dict[str, str]) -> list[Path]:
    """The system's programs and libraries, and this Python with its packages."""
    paths = [path for pattern in _SYSTEM for path in Path("/").glob(pattern[1:])]
    paths += [Path(prefix, part) for prefix in (sys.prefix, sys.base_prefix) for part in _PYTHON]
    paths += map(Path, environment.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    paths += [Path(tool).resolve().parent for name in _TOOLS if (tool := shutil.which(name))]
    paths += [Path(str(sys.modules[name].__file__)).parent for name in _OWN_PACKAGES]
    paths += [Path(entry) for entry in sys.path if _holds_packages(Path(entry))]
    private = (Path.home(), Path.cwd())
    usable = (path for path in paths if path.is_absolute() and path.exists())
    return [path for path in usable if not any(each.is_relative_to(path) for each in private)]


def _holds_packages(folder: Path) -> bool:
    return folder.name.endswith("-packages") or any(folder.glob("*.dist-info"))
