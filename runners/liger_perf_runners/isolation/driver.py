"""NVIDIA's driver, without torch."""

import ctypes
import subprocess
import sys
from pathlib import Path

_MEMORY_DEVICE = Path("/dev/nvidia-uvm")


def start() -> int:
    """Returns CUDA's error code. A process that has called it can't fork for the GPU."""
    return int(ctypes.CDLL("libcuda.so.1").cuInit(0))


def make_devices(environment: dict[str, str]) -> None:
    """After a boot, CUDA's first call makes them through a setuid helper, which a sandbox can't run."""
    if not _MEMORY_DEVICE.exists():
        subprocess.run([sys.executable, "-P", "-m", __name__], env=environment, capture_output=True)


if __name__ == "__main__":
    sys.exit(min(start(), 1))
