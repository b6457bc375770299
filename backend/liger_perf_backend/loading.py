"""Imports an entry's code under a name of its own, so that it needs no Liger and never meets another version."""

import importlib
import re
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from liger_perf_backend.registry import Entry

_functions: dict[str, Any] = {}
_definitions: dict[str, Callable[..., Any]] = {}


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Triton reads a kernel's source from its file."""
    return tempfile.TemporaryDirectory(prefix="liger-perf-kernels-")


def function_of(entry: Entry) -> Any:
    if entry.digest not in _functions:
        old, new = entry.module.partition(".")[0], f"liger_perf_entry_{entry.digest[:16]}"
        root = Path(_scratch().name) / new
        packages = {name.rsplit(".", depth)[0] for name in entry.sources for depth in range(1, name.count(".") + 1)}
        for name in packages | entry.sources.keys():
            path = root.joinpath(*re.findall(r"\w+", name)[1:])
            file = path / "__init__.py" if name in packages else path.with_suffix(".py")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(re.sub(rf"\b{old}\b", new, entry.sources.get(name, "")), encoding="utf-8")
        spec: Any = spec_from_file_location(new, root / "__init__.py")
        sys.modules[new] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[new])
        _functions[entry.digest] = getattr(importlib.import_module(entry.module.replace(old, new, 1)), entry.function)
    return _functions[entry.digest]


def definition_of(entry: Entry) -> Callable[..., Any]:
    if entry.digest not in _definitions:
        name = f"liger_perf_definition_{entry.digest[:16]}"
        module = sys.modules[name] = ModuleType(name)
        exec(entry.definition, vars(module))
        _definitions[entry.digest] = module.definition
    return _definitions[entry.digest]
