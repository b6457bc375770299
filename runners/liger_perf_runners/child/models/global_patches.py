"""Sees what a monkey patch sets in transformers and torch, and takes it back."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_PATCHED_MODULES = ("transformers.models.", "transformers.loss", "transformers.activations", "torch.nn")
_ABSENT = object()


class Namespaces:
    """Modules, and the classes that they define, as they are now."""

    def __init__(self) -> None:
        modules = [its for name, its in list(sys.modules.items()) if name.startswith(_PATCHED_MODULES)]
        classes = (its for module in modules for its in vars(module).values() if _is_defined_in(module, its))
        self._before = [(owner, dict(vars(owner))) for owner in (*modules, *classes)]
        # transformers' table of activations is shared by all models.
        self.table: dict[str, Any] = getattr(sys.modules.get("transformers.activations"), "ACT2FN", {})
        self.entries = dict(self.table.items())

    def changes(self) -> Iterator[tuple[Any, str, Any]]:
        """Each owner and name, with the old value."""
        for owner, before in self._before:
            for name, value in list(vars(owner).items()):
                # Lazy modules fill themselves in, and classes keep caches.
                if value is not before.get(name, _ABSENT) and _is_ligers(value):
                    yield owner, name, before.get(name, _ABSENT)

    def new_names(self) -> list[str]:
        new = ((owner, name) for owner, name, old in self.changes() if old is _ABSENT)
        return [f"{owner.__name__}.{name}" for owner, name in new if isinstance(owner, ModuleType)]

    def names_outside(self, packages: set[str]) -> list[str]:
        homes = ((owner, getattr(owner, "__module__", owner.__name__), name) for owner, name, _ in self.changes())
        names = [f"{owner.__name__}.{name}" for owner, home, name in homes if home.rpartition(".")[0] not in packages]
        return names + [f"ACT2FN[{key!r}]" for key, its in self.table.items() if its is not self.entries.get(key)]


@contextmanager
def taken_back() -> Iterator[Namespaces]:
    try:
        yield (namespaces := Namespaces())
    finally:
        for owner, name, old in list(namespaces.changes()):
            delattr(owner, name) if old is _ABSENT else setattr(owner, name, old)
        namespaces.table.update(namespaces.entries)


def _is_defined_in(module: ModuleType, value: Any) -> bool:
    return isinstance(value, type) and value.__module__ == module.__name__


def _is_ligers(value: Any) -> bool:
    inner = value.fget if isinstance(value, property) else getattr(value, "func", value)
    code = getattr(inner, "__code__", None)
    return "liger_kernel" in f"{getattr(inner, '__module__', '')} {code.co_filename if code else ''}"
