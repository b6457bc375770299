"""Notices kernel code that replaces a function which the timer or the comparison relies on."""

import sys
from collections.abc import Iterator
from typing import Any

import torch

_MODULES = (
    "builtins",
    "json",
    "random",
    "statistics",
    "time",
    "torch",
    "torch.cuda",
    "torch.profiler",
    "torch.testing",
)
_OWN = "liger_perf_"
# These patch their own functions, torch.compile above all.
_ENTITLED = ("torch", "triton", _OWN)


class Seal:
    def __init__(self) -> None:
        self._before = dict(_watched())

    def broken(self) -> list[str]:
        return sorted(
            name
            for name, value in _watched()
            if value is not self._before.get(name, value if name.rpartition(".")[0] not in self._before else None)
            and not str(getattr(value, "__module__", "")).startswith(_ENTITLED)
            and not isinstance(value, property | classmethod | staticmethod | type)
        )


def _watched() -> Iterator[tuple[str, Any]]:
    own = [module for name, module in list(sys.modules.items()) if name.startswith(_OWN)]
    classes: set[Any] = {torch.Tensor, torch.cuda.Event, torch.profiler.profile}
    for module in (*own, *(sys.modules[name] for name in _MODULES)):
        for name, value in list(vars(module).items()):
            if callable(value):
                yield f"{module.__name__}.{name}", value
            if isinstance(value, type) and value.__module__.startswith(_OWN):
                classes.add(value)
    for owner in classes:
        yield (prefix := f"{owner.__module__}.{owner.__name__}"), owner
        yield from ((f"{prefix}.{name}", value) for name, value in vars(owner).items() if callable(value))
