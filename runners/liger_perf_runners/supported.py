"""The releases whose internals this package is written against. `pyproject.toml` asks for the same."""

import sys
from importlib.metadata import PackageNotFoundError, version

_OLDEST_AND_NEWEST = {"torch": ((2, 11), (2, 13)), "triton": ((3, 6), (3, 6))}


def unsupported() -> str:
    """Empty if all is well."""
    for name, (oldest, newest) in _OLDEST_AND_NEWEST.items():
        supported = " to ".join(dict.fromkeys("{}.{}".format(*each) for each in (oldest, newest)))
        try:
            found = version(name)
        except PackageNotFoundError:
            return f"{name} isn't installed. liger-perf needs {name} {supported}."
        if not oldest <= tuple(map(int, found.split(".")[:2])) <= newest:
            return f"{name} {found} is installed, but liger-perf supports {name} {supported}."
    return ""


def check_versions() -> None:
    """Before anything imports those internals, which would fail with no word of the cause."""
    if cause := unsupported():
        sys.exit(cause)
