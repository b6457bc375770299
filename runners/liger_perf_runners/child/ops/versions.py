"""Imports the checkout's `liger_kernel`, as it is or with a patch, several times in one process.

Each version gets the whole package to itself, so that a dispatcher's registry can't hand one version
another's kernel.
"""

import ast
import functools
import importlib
import re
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

from liger_perf_runners.child.toolchain import torch_internals
from liger_perf_runners.child.toolchain.simulated_gpu import CpuAsCuda, simulate_arch
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.liger.paths import PACKAGE, PACKAGE_FOLDER, Folder, locate
from liger_perf_workflows.patch import FileChange, Patch

_ASKS_FOR_CUDA = re.compile(rb"[=!]= [\"']cuda[\"']|\.is_cuda")


class Version:
    _active: "Version | None" = None

    def __init__(self, task: ChildTask, kernel: str | None, patch: Patch | None = None) -> None:
        """Without a kernel it imports nothing yet."""
        self._task = task
        # If set, it gives the op for a case in the package's place.
        self.stand_in: Callable[[Case], Callable[..., Any]] | None = None
        changes = patch.files if patch else {}
        whole = any(_reshapes_package(task.checkout, path, change) for path, change in changes.items())
        self._imported: set[str] = set()
        self._modules: dict[str, ModuleType] = {}
        self._overlay = Path(tempfile.mkdtemp(prefix="variant-", dir=task.folder))
        self._root = self._overlay if whole else task.checkout
        if whole:
            shutil.copytree(task.checkout / "src", self._overlay / "src", symlinks=True)
        for path, change in changes.items():
            write_source(self._overlay / path, change.after)
        self.activate()
        if kernel:
            self.module = importlib.import_module(locate(kernel, Folder(self._root)).module)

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
        # Otherwise torch.compile would trace every version with the kernels of the first.
        torch_internals.forget_traced_modules()

    def ops(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self.module).items()
            if isinstance(value, type)
            and issubclass(value, torch.autograd.Function)
            and value.__module__ == self.module.__name__
        }

    def path_in_checkout(self, filename: str) -> str | None:
        for root in (self._overlay, self._task.checkout):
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
        file = self._overlay / relative if (self._overlay / relative).is_file() else Path(str(spec.origin))
        is_an_ops = relative.startswith((f"{PACKAGE_FOLDER}/ops/", f"{PACKAGE_FOLDER}/chunked_loss/"))
        loader: SourceFileLoader = SourceFileLoader(name, str(file))
        if self._task.simulated and name == f"{PACKAGE}.utils":
            loader = _SimulatedUtilities(name, str(file))
        elif self._task.simulated and is_an_ops and _ASKS_FOR_CUDA.search(file.read_bytes()):
            loader = _OnCpuAsOnCuda(name, str(file))
        return spec_from_file_location(name, file, loader=loader)


def _reshapes_package(checkout: Path, path: str, change: FileChange) -> bool:
    """Whether it takes a copy of the whole package, as another commit may, and not one file swapped for another."""
    return change.after is None or path.endswith("__init__.py") or not (checkout / path).is_file()


def write_source(file: Path, source: str | None) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    # Bytecode is told from its source only by size and by time, to the second.
    Path(cache_from_source(str(file))).unlink(missing_ok=True)
    file.unlink(missing_ok=True)
    if source is not None:
        file.write_bytes(source.encode())


class _OnCpuAsOnCuda(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return _as_on_cuda(self.path, Path(self.path).read_bytes())


@functools.cache
def _as_on_cuda(path: str, source: bytes) -> CodeType:
    tree = CpuAsCuda().visit(ast.parse(source, path))
    return compile(tree, path, "exec", dont_inherit=True)


class _SimulatedUtilities(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        simulate_arch(module)
