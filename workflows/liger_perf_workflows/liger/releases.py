"""Downloads Liger-Kernel's source releases, each of which is the whole repository."""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from liger_perf_backend.registry import cache_folder as cache_folder
from liger_perf_workflows.record import Refusal

DEFAULT_RELEASE = "0.8.7"
_SHA256 = {
    "0.8.7": "ba7ade2545fd3d0b99a34dfee05f0878653cf49b5c88b62cae3601035245c313",
    "0.8.2": "387673ed6bf64fc8150cc8315fed578d2fc717ec3450f53489f480880223c1b8",
    "0.8.1": "ae708a8079d2283070128e38497aa2976294d822e21a0f21ea86e63c67334a8b",
    "0.7.0": "48c25648974c7d07d47591117b94188d1059999b7fb652e89e8ba50b21183cb3",
    "0.6.4": "302c9bb661a4ffb7bb716c5bff852f2449a3e8273be5ba9f4cc46ad06308af52",
    "0.6.3": "436f5164e5cf94a5cf4c6b8e7831d755b74d2fba5a61e2378ddfb779a5f4e25a",
    "0.6.0": "e172c088ffc75e091640ac93f852bb75b73fdf46542b16ed281233b2b677647c",
}


def release(version: str = DEFAULT_RELEASE) -> Path:
    """The unpacked release in the cache. It is shared: copy it before changing it."""
    folder = cache_folder() / "releases" / version
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            with tarfile.open(_download(version, Path(scratch))) as archive:
                archive.extractall(scratch, filter="data")
            try:
                (Path(scratch) / f"liger_kernel-{version}").rename(folder)
            except OSError:
                if not folder.is_dir():  # Otherwise another process got there first.
                    raise
    return folder


def _download(version: str, folder: Path) -> Path:
    # pip knows the machine's mirror, and checks the hash before it runs the archive's setup.py.
    requirement = folder / "requirement.txt"
    requirement.write_text(f"liger-kernel=={version} --hash=sha256:{_SHA256[version]}\n")
    options = ["--quiet", "--no-deps", "--no-binary", "liger-kernel", "--dest", str(folder), "-r", str(requirement)]
    pip = subprocess.run([sys.executable, "-m", "pip", "download", *options], capture_output=True, text=True)
    if pip.returncode:
        cause = (pip.stderr.strip().splitlines() or ["no message"])[-1]
        raise Refusal(f"pip could not download Liger-Kernel {version} ({cause}). Pass a checkout with `--repo`.")
    return folder / f"liger_kernel-{version}.tar.gz"
