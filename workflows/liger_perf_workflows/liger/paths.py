"""Where a checkout keeps each kernel's code, benchmark script and tests."""

import fnmatch
import glob
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

KERNEL_NAME = r"^[a-z][a-z0-9_]{0,63}$"
PACKAGE = "liger_kernel"
PACKAGE_FOLDER = f"src/{PACKAGE}"
PACKAGE_FILES = f"{PACKAGE_FOLDER}/**/*.py"
# A variant may add a helper here, and change nothing that is there.
SHARED_HELPERS = f"{PACKAGE_FOLDER}/ops/utils.py"
MONKEY_PATCH = f"{PACKAGE_FOLDER}/transformers/monkey_patch.py"
MODEL_FORWARDS = f"{PACKAGE_FOLDER}/transformers/model/"
CONVERGENCE_TESTS = "test/convergence/"
# The monkey patch's table of patch functions, by transformers' model type.
TYPE_MAP = "MODEL_TYPE_TO_APPLY_LIGER_FN"

_EXCEPTIONS: dict[str, dict[str, Any]] = tomllib.loads(Path(__file__).with_name("irregular_names.toml").read_text())
REGISTRY_SETTINGS, IRREGULAR_CLASSES = _EXCEPTIONS["models"], _EXCEPTIONS["classes"]
FUSED_LOSS, PLAIN_LOSS = (_EXCEPTIONS["loss_flags"][each] for each in ("fused", "plain"))
_CHUNKED_FOLDER = f"{PACKAGE_FOLDER}/chunked_loss"
# Names a chunked loss whose own name a file of `ops/` has too.
_CHUNKED_PREFIX = "chunked_"
_CHUNKED_BASE = re.compile(rf"(?m)^from {PACKAGE}\.chunked_loss\.(\w+) import \w+Base$")
_KERNEL_FILE = re.compile(rf"{PACKAGE_FOLDER}/(ops|chunked_loss)/([a-z][a-z0-9_]{{0,55}})\.py")
_BASE_CLASS = re.compile(r"(?m)^class \w+Base\(")
_OP = re.compile(r"(?m)^class (\w+)\([^)]{0,500}(?:\bFunction|Base)\b")


class Role(StrEnum):
    """What a file is for. That decides which checks it gets."""

    KERNEL = "kernel"
    WRAPPER = "wrapper"
    TEST = "test"
    SCRIPT = "script"
    TEXT = "text"


class Tree(Protocol):
    """A checkout's files."""

    def files(self, pattern: str) -> list[str]:
        """The paths that match a glob."""

    def read(self, path: str) -> str: ...


@dataclass(frozen=True)
class Folder:
    root: Path

    def files(self, pattern: str) -> list[str]:
        return sorted(path.relative_to(self.root).as_posix() for path in self.root.glob(pattern) if path.is_file())

    def read(self, path: str) -> str:
        return (self.root / path).read_bytes().decode()


@dataclass(frozen=True)
class Texts:
    by_path: Mapping[str, str]

    def files(self, pattern: str) -> list[str]:
        if "*" not in pattern:
            return [pattern] * (pattern in self.by_path)
        return sorted(fnmatch.filter(self.by_path, pattern.replace("**/", "*")))

    def read(self, path: str) -> str:
        return self.by_path[path]


@dataclass(frozen=True)
class KernelFiles:
    """By the usual names. Only those of `own` are known to exist."""

    main: str
    # The main file, with its Triton backends or the base classes of a chunked loss.
    own: tuple[str, ...]
    script: str
    tests: str

    @property
    def module(self) -> str:
        return module_of(self.main)


def locate(kernel: str, tree: Tree) -> KernelFiles:
    """`bench` also judges wrappers and backends, whose name is their path in the package."""
    if is_module(kernel):
        main, path = f"{PACKAGE_FOLDER}/{kernel}", PurePosixPath(kernel)
        return KernelFiles(main, tuple(tree.files(main)), "", f"test/{path.parts[0]}/test_{path.name}")
    stem = kernel.removeprefix(_CHUNKED_PREFIX)
    if not tree.files(kernel_file(kernel)) and tree.files(main := f"{_CHUNKED_FOLDER}/{stem}.py"):
        bases = (f"{_CHUNKED_FOLDER}/{name}.py" for name in _CHUNKED_BASE.findall(tree.read(main)))
        own = (main, *(path for base in bases for path in tree.files(base)))
        tests = _EXCEPTIONS["tests"].get(_CHUNKED_PREFIX + stem, f"test_{stem}.py")
        return KernelFiles(main, own, _script(_CHUNKED_PREFIX + stem, stem), f"test/chunked_loss/{tests}")
    # A backend of another name may hold the launch of this file's kernel.
    importing, mains = f"from {module_of(kernel_file(kernel))} import ", tree.files(kernel_file(kernel))
    backends = [path for path in tree.files(backend_file("[a-z]*")) if mains and importing in tree.read(path)]
    own = tuple(dict.fromkeys([*mains, *tree.files(backend_file(kernel)), *backends]))
    return KernelFiles(kernel_file(kernel), own, _script(kernel, kernel), f"test/transformers/test_{kernel}.py")


def role_of(path: str) -> Role:
    if not path.endswith(".py"):
        return Role.TEXT
    if path.startswith(("test/", "benchmark/")):
        return Role.TEST if path.startswith("test/") else Role.SCRIPT
    holds_ops = path.startswith((f"{PACKAGE_FOLDER}/ops/", f"{_CHUNKED_FOLDER}/")) and not path.endswith("/__init__.py")
    # A file in an unknown place gets the strictest checks.
    return Role.WRAPPER if path.startswith(f"{PACKAGE_FOLDER}/") and not holds_ops else Role.KERNEL


def kernel_file(kernel: str) -> str:
    return f"{PACKAGE_FOLDER}/ops/{kernel}.py"


def backend_file(kernel: str) -> str:
    return f"{PACKAGE_FOLDER}/ops/backends/_triton/{kernel}.py"


def is_module(kernel: str) -> bool:
    return kernel.endswith(".py")


def module_of(path: str) -> str:
    return path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def kernel_names(tree: Tree) -> list[str]:
    """Those whose file defines an op, or has a benchmark script."""
    found = []
    for path in (*tree.files(kernel_file("[a-z]*")), *tree.files(f"{_CHUNKED_FOLDER}/[a-z]*.py")):
        if parts := _KERNEL_FILE.fullmatch(path):
            is_shadowed = parts[1] != "ops" and tree.files(kernel_file(parts[2]))
            name = _CHUNKED_PREFIX + parts[2] if is_shadowed else parts[2]
            is_base = parts[1] != "ops" and _BASE_CLASS.search(tree.read(path))
            if not is_base and (ops_in(tree.read(path)) or tree.files(locate(name, tree).script)):
                found.append(name)
    return sorted(found)


def content_of(tree: Tree, path: str) -> bytes | None:
    return tree.read(path).encode() if path in tree.files(glob.escape(path)) else None


def ops_in(source: str) -> list[str]:
    return _OP.findall(source)


def editable_sources(kernel: str, tree: Tree) -> dict[str, str]:
    """The kernel's own files, main file first, and the file of shared helpers."""
    return {path: tree.read(path) for path in (*locate(kernel, tree).own, *tree.files(SHARED_HELPERS))}


def may_change(kernel: str, path: str) -> bool:
    """Whether a variant may change that file in any checkout. The bot asks this, and has none at hand."""
    stem = PurePosixPath(path).stem
    if PurePosixPath(path).parent == PurePosixPath(_CHUNKED_FOLDER) and _KERNEL_FILE.fullmatch(path):
        return stem == kernel.removeprefix(_CHUNKED_PREFIX) or (kernel.endswith("_loss") and stem.startswith("fused_"))
    is_a_backend = path == backend_file(stem) and bool(re.fullmatch(KERNEL_NAME, stem))
    return is_a_backend or path in (kernel_file(kernel), SHARED_HELPERS)


def _script(key: str, stem: str) -> str:
    return f"benchmark/scripts/{_EXCEPTIONS['scripts'].get(key, f'benchmark_{stem}.py')}"
