"""A scratch copy of a Liger checkout, so that nothing a job does reaches the user's."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from liger_perf_workflows.liger.releases import DEFAULT_RELEASE, release
from liger_perf_workflows.record import Refusal

NEEDED = ("src", "test", "benchmark", "pyproject.toml", "ruff.toml", ".ruff.toml", "setup.cfg", "setup.py", "README.md")
_BUILT = ("__pycache__", "*.egg-info")
# Outside `src`, where a folder of any name may hold code.
_LARGE = ("resources", "visualizations")


def is_liger(folder: Path) -> bool:
    return (folder / "src/liger_kernel/ops").is_dir()


def checkout_around(folder: Path) -> Path | None:
    return next(filter(is_liger, (folder, *folder.parents)), None)


def find_source(repo: Path | None) -> tuple[Path, str]:
    """The checkout that a terminal command works on, and a name for its commit."""
    if (repo := repo or checkout_around(Path.cwd())) is None:
        print(f"Using Liger-Kernel {DEFAULT_RELEASE}, since this folder is in no checkout.", file=sys.stderr)
        return release(), f"release {DEFAULT_RELEASE}"
    folder = repo.expanduser().absolute()
    if not is_liger(folder):
        raise Refusal(f"`{folder}` is not a Liger-Kernel checkout: it has no `src/liger_kernel/ops`.")
    if not (folder / ".git").exists():
        return folder, f"version {_version(folder)}, not under git"
    head, changes = _git(folder, "rev-parse", "HEAD"), _git(folder, "status", "--porcelain", "--", *NEEDED)
    return folder, f"{head} with local changes" if changes else head


def committed_text(folder: Path, path: str) -> str | None:
    """The file as HEAD has it. None where there is no such commit or file."""
    if not (folder / ".git").exists():
        return None
    shown = subprocess.run(["git", "-C", str(folder), "show", f"HEAD:{path}"], capture_output=True)
    return None if shown.returncode else shown.stdout.decode(errors="replace")


def make_scratch_copy(source: Path, checkout: Path, site: Path) -> None:
    checkout.mkdir()
    for name in NEEDED:
        if not Path(os.path.realpath(source / name)).is_relative_to(source.resolve()):
            continue
        if (source / name).is_dir():
            unneeded = shutil.ignore_patterns(*_BUILT, *(() if name == "src" else _LARGE))
            shutil.copytree(source / name, checkout / name, ignore=unneeded, symlinks=True)
        elif (source / name).is_file():
            shutil.copy(source / name, checkout / name)
    _drop_links_out_of(checkout)
    # Liger's scripts ask for the installed package's version.
    metadata = site / "liger_kernel.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text(f"Metadata-Version: 2.1\nName: liger-kernel\nVersion: {_version(checkout)}\n")


def add_folders(source: Path, checkout: Path, folders: Sequence[str]) -> None:
    for folder in folders:
        is_inside = (source / folder).resolve().is_relative_to(source.resolve())
        if is_inside and (source / folder).is_dir() and not (checkout / folder).exists():
            shutil.copytree(source / folder, checkout / folder, symlinks=True)
            _drop_links_out_of(checkout)


def _drop_links_out_of(checkout: Path) -> None:
    """The runner reads these files outside the sandbox, and posts what it reads. A dangling link goes too."""
    for path in checkout.rglob("*"):
        if path.is_symlink() and not (path.exists() and Path(os.path.realpath(path)).is_relative_to(checkout)):
            path.unlink()


def fingerprint(checkout: Path) -> str:
    """Stands for the commit in cache keys, and covers changes that aren't committed too."""
    digest = hashlib.sha256()
    for path in sorted(checkout.rglob("*.py")):
        digest.update(str(path.relative_to(checkout)).encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()


def _version(source: Path) -> str:
    project = source / "pyproject.toml"
    found = re.search(r'(?m)^version\s*=\s*"([\w.+-]+)"', project.read_text()) if project.is_file() else None
    return found[1] if found else "0"


def _git(folder: Path, *words: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(folder), *words]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()
