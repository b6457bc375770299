"""Notes of what a child's workers are compiling, which explain a child that runs out of time."""

import os
from contextlib import suppress
from pathlib import Path

from liger_perf_runners.exchange.results import tail

_FOLDER = "LIGER_PERF_CHILD_FOLDER"
_PREFIX = "compiling-"
_MOST_NAMED, _LONGEST_NAME = 3, 100


def keep_notes_in(folder: Path) -> None:
    os.environ[_FOLDER] = str(folder)


def note(worker: int, kernel: str) -> None:
    """An empty name says that the worker has ended."""
    with suppress(KeyError, OSError):
        Path(os.environ[_FOLDER], f"{_PREFIX}{worker}").write_text(kernel)


def still_compiling(folder: Path) -> str:
    """A sentence or nothing, about the folder's child and its variant. Notes can be forged, so they only explain."""
    notes = map(tail, folder.parent.glob(f"*/{_PREFIX}*"))
    names = sorted({name[:_LONGEST_NAME] for name in notes if name.isidentifier()})
    listed = ", ".join(f"`{name}`" for name in names[:_MOST_NAMED])
    return listed and f"Triton was still compiling {listed}. `LIGER_PERF_EXPERIMENT_SECONDS` allows it more time."
