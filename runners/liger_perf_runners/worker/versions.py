"""Imports the checkout's `liger_kernel`, as it is or with a patch, several times in one process.

Each version gets the whole package to itself, so that a dispatcher's registry can't hand one version
another's kernel.
"""

import ast
import importlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import cache_from_source, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import torch

from liger_perf_runners.assignment import Assignment
from liger_perf_runners.worker.simulation import CpuAsCuda, simulate_arch
from liger_perf_workflows.experiments import REMOVED
from liger_perf_workflows.patch import Patch, editable_files

PACKAGE = "liger_kernel"

# Gets a kernel file's path in the checkout and its syntax tree, which it may change.
Instrument = Callable[[str, ast.Module], None]


class Version:
    _active: "Version | None" = None

    def __init__(
        self, assignment: Assignment, kernel: str, patch: Patch | None = None, instrument: Instrument | None = None
    ) -> None:
        self._assignment = assignment
        sources = patch.sources if patch else {}
        whole = any(_reshapes_package(assignment.checkout, path, source) for path, source in sources.items())
        self._editable = {*editable_files(kernel), *(() if whole else sources)}
        self._instrument = instrument
        self._imported: set[str] = set()
        self._modules: dict[str, ModuleType] = {}
        self._overlay = Path(tempfile.mkdtemp(prefix="variant-", dir=assignment.folder))
        self._root = self._overlay if whole else assignment.checkout
        if whole:
            shutil.copytree(assignment.checkout / "src", self._overlay / "src", symlinks=True)
        for path, source in sources.items():
            _write(self._overlay / path, source)
        self.activate()
        self.module = importlib.import_module(f"{PACKAGE}.ops.{kernel}")

    def activate(self) -> None:
        """Makes `import liger_kernel` mean this version, for the imports that an op makes as it runs."""
        if (previous := Version._active) is self:
            return
        if previous:
            sys.meta_path.remove(previous)
            previous._modules = {name: sys.modules.pop(name) for name in previous._imported if name in sys.modules}
        sys.modules.update(self._modules)
        sys.meta_path.insert(0, self)
        Version._active = self

    def ops(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self.module).items()
            if isinstance(value, type)
            and issubclass(value, torch.autograd.Function)
            and value.__module__ == self.module.__name__
        }

    def path_in_checkout(self, filename: str) -> str | None:
        for root in (self._overlay, self._assignment.checkout):
            if filename.startswith(f"{root}/src/"):
                return filename.removeprefix(f"{root}/")
        return None

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != PACKAGE:
            return None
        self._imported.add(name)
        spec = PathFinder.find_spec(name, path or [str(self._root / "src")])
        relative = self.path_in_checkout(spec.origin) if spec and spec.origin else None
        if spec is None or relative is None:
            return spec
        if name == f"{PACKAGE}.utils" and self._assignment.simulated:
            spec.loader = _SimulatedUtilities(name, str(spec.origin))
        if relative not in self._editable:
            return spec
        file = str(self._overlay / relative if (self._overlay / relative).is_file() else spec.origin)
        loader = _RewritingLoader(name, file, lambda tree: self._rewrite(relative, tree))
        return spec_from_file_location(name, file, loader=loader)

    def _rewrite(self, path: str, tree: ast.Module) -> None:
        if self._assignment.simulated:
            CpuAsCuda().visit(tree)
        if self._instrument:
            self._instrument(path, tree)


def _reshapes_package(checkout: Path, path: str, source: str) -> bool:
    """Whether it takes a copy of the whole package, as another commit may, and not a kernel's file swapped in."""
    is_kernel_file = path in editable_files(name := Path(path).stem) and name != "__init__"
    return source == REMOVED or not is_kernel_file or not (checkout / path).is_file()


def _write(file: Path, source: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    # Bytecode is told from its source only by size and by time, to the second.
    Path(cache_from_source(str(file))).unlink(missing_ok=True)
    file.unlink(missing_ok=True)
    if source != REMOVED:
        file.write_bytes(source.encode())


class _RewritingLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, rewrite: Callable[[ast.Module], None]) -> None:
        super().__init__(name, path)
        self._rewrite = rewrite

    def get_code(self, fullname: str) -> CodeType:
        tree = ast.parse(Path(self.path).read_bytes(), self.path)
        self._rewrite(tree)
        return compile(ast.fix_missing_locations(tree), self.path, "exec", dont_inherit=True)


class _SimulatedUtilities(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        simulate_arch(module)
