"""What the judge's benchmarks share: their flags, and a results file that is saved as it grows."""

import argparse
import json
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from liger_perf_workflows.liger.paths import Folder, kernel_names, locate
from liger_perf_workflows.liger.releases import release
from liger_perf_workflows.request import Device

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results"


def parser(description: str | None, names: str = "") -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if names:
        made.add_argument("names", nargs="*", metavar="NAME", help=f"{names}. Default: all.")
    made.add_argument("--repo", type=Path, help="A checkout of Liger 0.8.7. Default: the release.")
    made.add_argument("--device", type=Device, default=Device.CUDA)
    made.add_argument("--out", type=Path, default=RESULTS)
    return made


def refuse_unknown(
    made: argparse.ArgumentParser, names: Iterable[str], known: Iterable[str], noun: str = "row"
) -> None:
    if unknown := set(names) - set(known):
        made.error(f"there is no {noun} {unknown.pop()}")


def checkout(arguments: argparse.Namespace) -> Path:
    return (arguments.repo or release()).absolute()


def took_under(row: dict, seconds: int) -> bool:
    """A job that was resumed has no time, and so doesn't count."""
    return (row["seconds"] or seconds) < seconds


def with_jobs(made: argparse.ArgumentParser) -> argparse.ArgumentParser:
    made.add_argument("--jobs", type=int, default=1, help="Jobs at once. All timing runs alone.")
    made.add_argument("--workspaces", type=Path, help="Keep the jobs' workspaces here, and resume those that are.")
    return made


def for_each(names: Iterable[str], arguments: argparse.Namespace, work: Callable[[str, Path], None]) -> None:
    """`work` gets a name and the folder for its workspace."""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        folder = (arguments.workspaces or Path(scratch)).absolute()
        for each in [pool.submit(work, name, folder / name) for name in names]:
            each.result()


def complete_kernels(liger: Path) -> list[str]:
    """Those with a benchmark script and a test file."""
    tree = Folder(liger)
    files = {kernel: locate(kernel, tree) for kernel in kernel_names(tree)}
    return [kernel for kernel, its in files.items() if tree.files(its.script) and tree.files(its.tests)]


class Results:
    """Rows by name. A run of some names keeps the rows of the others."""

    def __init__(self, file: Path) -> None:
        self._file, self._lock = file, threading.Lock()
        self.rows: dict[str, dict] = json.loads(file.read_text()) if file.is_file() else {}
        self.added: dict[str, dict] = {}

    def add(self, name: str, row: dict) -> None:
        with self._lock:
            self.rows[name] = row
            self.added[name] = row
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.write_text(json.dumps(self.rows, indent=1, ensure_ascii=False, sort_keys=True) + "\n")
            shown = {key: value for key, value in row.items() if key != "machine" and not isinstance(value, list)}
            print(name, json.dumps(shown, ensure_ascii=False), flush=True)

    @property
    def exit_status(self) -> int:
        return int(not all(row["holds"] for row in self.added.values()))


@dataclass
class Log:
    name: str

    def step(self, doing, done, total):
        print(f"{self.name}: {doing}", file=sys.stderr, flush=True)

    def saved(self):
        """The workspace is a scratch folder."""
