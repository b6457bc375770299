"""`liger-perf doctor`: whether this machine can be a runner."""

import os
import re
import runpy
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from importlib.metadata import distribution, version

from liger_perf_runners.isolation import driver, sandbox
from liger_perf_runners.isolation.view import toolchain_paths
from liger_perf_runners.lab.children import child_environment
from liger_perf_runners.settings import RunnerSettings
from liger_perf_runners.supported import unsupported
from liger_perf_workflows.finding import Finding
from liger_perf_workflows.request import Device

# By CUDA's major version.
_OLDEST_DRIVER = {"12": 525, "13": 580}
_ALLOW_NAMESPACES = (
    "Allow unprivileged user namespaces, or set LIGER_PERF_ISOLATION=off on a machine that holds no secrets."
)


def examine(device: Device) -> Iterator[Finding]:
    if cause := unsupported():
        yield Finding("versions", cause, "Run `make install`, or install the `runner` extra with pip.")
        return
    yield Finding("versions", f"torch {version('torch')}, Triton {version('triton')}")
    yield (isolation := _sandbox())
    # The interpreter and the compiler for a simulated GPU need neither.
    if device is Device.CUDA:
        yield _compiler()
        yield _driver(is_isolated=not isolation.fix and RunnerSettings().isolation != "off")


def _sandbox() -> Finding:
    if RunnerSettings().isolation == "off":
        return Finding("sandbox", "none, since LIGER_PERF_ISOLATION is off")
    if cause := sandbox.obstacle():
        return Finding("sandbox", f"{cause}, so pull requests and Claude's edits are refused", _ALLOW_NAMESPACES)
    lesser = "" if sandbox.can_have_own_processes() else ", but with no PID namespace, since part of /proc is covered"
    return Finding("sandbox", f"it starts{lesser}")


def _compiler() -> Finding:
    """Triton builds each kernel's launcher as an extension of Python."""
    if not (compiler := next(filter(None, map(shutil.which, (os.environ.get("CC") or "gcc", "clang"))), None)):
        return Finding("C compiler", "there is none", "Install gcc, or name another in CC.")
    command = [compiler, "-fsyntax-only", "-I", sysconfig.get_path("include"), "-x", "c", "-"]
    if subprocess.run(command, input=b"#include <Python.h>\n", capture_output=True).returncode:
        return Finding("C compiler", f"{compiler} can't use Python.h", "Install Python's headers (python3-dev).")
    return Finding("C compiler", compiler)


def _driver(is_isolated: bool) -> Finding:
    cuda = runpy.run_path(str(distribution("torch").locate_file("torch/version.py")))["cuda"]
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True).stdout if shutil.which(query[0]) else ""
    if not (found := re.match(r"(\d+)[\d.]*", listed)):
        return Finding("driver", "nvidia-smi lists no GPU", "Install NVIDIA's driver, or make dry runs on the CPU.")
    if not cuda:
        return Finding("driver", f"torch {version('torch')} has no CUDA", "Install torch's build for CUDA.")
    if int(found[1]) < (oldest := _OLDEST_DRIVER.get(cuda.partition(".")[0], 0)):
        state = f"{found[0]} is too old for torch's CUDA {cuda}"
        return Finding("driver", state, f"Install driver {oldest} or later, or a torch built for an older CUDA.")
    driver.make_devices(environment := child_environment(dry=False))

    def start() -> int:
        return min(driver.start(), 1)

    if is_isolated and sandbox.try_out(start, toolchain_paths(environment), sandbox.can_have_own_processes()):
        return Finding("driver", "CUDA doesn't start in the sandbox", "Name its libraries' folder in LD_LIBRARY_PATH.")
    return Finding("driver", found[0])
