"""Which kernels a change reaches. It needs only the texts of two commits' files, by path."""

import ast
import functools
import hashlib
import re
from collections.abc import Iterator, Mapping
from enum import StrEnum
from pathlib import PurePosixPath

from liger_perf_workflows.patch import editable_files, kernel_file

Sources = Mapping[str, str]

_KERNEL_FILE = re.compile(r"src/liger_kernel/ops/([a-z][a-z0-9_]{0,63})\.py")
_OP = re.compile(r"(?m)^class \w+\([^)]{0,500}\bFunction\b")
_DISPATCHED = re.compile(r'\bdispatch\(\s*"(\w+)"')
_REGISTERED = re.compile(r'register_op\(\s*"(\w+)",\s*impl_name="nvidia')


class Change(StrEnum):
    CHANGED = "changed"
    NEW = "new"
    REMOVED = "removed"


def is_source(path: str) -> bool:
    """Whether a change to this file can reach a kernel at all. Only such files need be given here."""
    return path.startswith("src/liger_kernel/") and path.endswith(".py")


def kernels_in(sources: Sources) -> list[str]:
    found = ((_KERNEL_FILE.fullmatch(path), text) for path, text in sources.items())
    return sorted(name[1] for name, text in found if name and _OP.search(text))


def touched_kernels(base: Sources, head: Sources, comments_count: bool = False) -> dict[str, Change]:
    before = set(kernels_in(base))
    # A file that stays, with its op rewritten or broken, has to be judged.
    after = {*kernels_in(head), *(kernel for kernel in before if kernel_file(kernel) in head)}
    changes = dict.fromkeys(after - before, Change.NEW) | dict.fromkeys(before - after, Change.REMOVED)
    for kernel in before & after:
        if code_digest(base, kernel, comments_count) != code_digest(head, kernel, comments_count):
            changes[kernel] = Change.CHANGED
    return dict(sorted(changes.items()))


def code_digest(sources: Sources, kernel: str, comments_count: bool = False) -> str:
    """Equal for two commits in which the kernel runs the same code."""
    files = sorted(files_of(sources, kernel))
    code = [(path, sources[path] if comments_count else _meaning(sources[path])) for path in files]
    return hashlib.sha256(repr(code).encode()).hexdigest()


def files_of(sources: Sources, kernel: str) -> set[str]:
    """Its own files, and all that they import or dispatch to, however many steps away."""
    found, waiting = set(), [path for path in editable_files(kernel) if path in sources]
    # Imported only for what importing them does, so that nothing which they call is reached.
    unused: list[str] = []
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            for module, name in _imports(path, sources[path]):
                (unused if name is None else waiting).extend(_find(sources, module, name or ""))
            if ops := set(_DISPATCHED.findall(sources[path])):
                waiting += (other for other, text in sources.items() if ops.intersection(_registered(text)))
    return found.union(unused)


def _find(sources: Sources, module: str, name: str, seen: frozenset[str] = frozenset()) -> Iterator[str]:
    """The files behind `from module import name`.

    A name that a package only passes on leads to where it is defined: `ops/__init__.py` imports every kernel.
    """
    stem = f"src/{module.replace('.', '/')}"
    package = f"{stem}/__init__.py"
    if package not in sources:
        yield from [f"{stem}.py"] * (f"{stem}.py" in sources)
        return
    if package in seen:
        return
    origins = [origin for origin, its in _imports(package, sources[package]) if name and its == name]
    files = [file for origin in origins for file in _find(sources, origin, name, seen | {package})]
    files += _find(sources, f"{module}.{name}", "") if name else []
    yield from files or [package]


@functools.lru_cache(maxsize=2048)
def _imports(path: str, text: str) -> list[tuple[str, str | None]]:
    """Each as its module and the name taken from it: empty for the module itself, and None if that is never used."""
    found: list[tuple[str, str | None]] = []
    for node in ast.walk(_parse(text) or ast.Module([], [])):
        if isinstance(node, ast.Import):
            found += [(each.name, "" if each.asname or f"{each.name}." in text else None) for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = PurePosixPath(path).parts[1 : -node.level] if node.level else ()
            module = ".".join([*above, *filter(None, [node.module])])
            found += [(module, alias.name) for alias in node.names]
    return found


@functools.lru_cache(maxsize=2048)
def _registered(text: str) -> list[str]:
    return _REGISTERED.findall(text)


@functools.lru_cache(maxsize=2048)
def _meaning(text: str) -> str:
    """The same for texts that differ only in comments, docstrings and layout."""
    if (tree := _parse(text)) is None:
        return text
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    try:
        # The dump is several times the text's size, and the bot keeps this cache for good.
        return hashlib.sha256(ast.dump(tree).encode()).hexdigest()
    except (RecursionError, ValueError):
        return text


def _parse(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
