"""The releases whose internals this package is written against. `pyproject.toml` asks for the same."""

import importlib
import sys

_OLDEST_AND_NEWEST = {"torch": ((2, 11), (2, 13)), "triton": ((3, 6), (3, 6))}


def check_versions() -> None:
    """Before anything imports those internals, which would fail with no word of the cause."""
    for name, (oldest, newest) in _OLDEST_AND_NEWEST.items():
        found = str(importlib.import_module(name).__version__)
        if not oldest <= tuple(map(int, found.split(".")[:2])) <= newest:
            supported = " to ".join(dict.fromkeys("{}.{}".format(*each) for each in (oldest, newest)))
            sys.exit(f"{name} {found} is installed, but liger-perf supports {name} {supported}.")
