"""What the rest of a checkout imports from some of its files. Tests count: some launch a kernel themselves."""

import ast
from collections.abc import Collection, Iterator
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import PurePosixPath

from liger_perf_workflows.liger.paths import PACKAGE_FILES, Tree, module_of

_MAY_IMPORT = (PACKAGE_FILES, "test/**/*.py", "benchmark/scripts/*.py")


def possible_importers(tree: Tree, paths: Collection[str]) -> dict[str, str]:
    """The other files that name one of these, by their paths."""
    stems = [f".{PurePosixPath(path).stem} import " for path in paths]
    texts = ((path, tree.read(path)) for pattern in _MAY_IMPORT for path in tree.files(pattern) if path not in paths)
    return {path: text for path, text in texts if any(stem in text for stem in stems)}


def names_imported_from(tree: Tree, paths: Collection[str]) -> set[str]:
    modules, importers = set(map(module_of, paths)), possible_importers(tree, paths)
    return {name for path, text in importers.items() for module, name in imports_in(path, text) if module in modules}


@lru_cache(maxsize=512)
def imports_in(path: str, source: str) -> list[tuple[str, str]]:
    """Each `from … import` as a module and a name."""
    try:
        return list(_imports(ast.parse(source), module_of(str(PurePosixPath(path).parent))))
    except (SyntaxError, ImportError):  # A backend for another platform may be written for a newer Python.
        return []


def _imports(tree: ast.Module, package: str) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((module, alias.name) for alias in node.names)
