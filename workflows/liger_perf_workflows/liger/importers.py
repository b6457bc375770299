"""What the rest of a checkout uses of some of its files. Tests count: some launch a kernel themselves."""

import ast
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePosixPath

from liger_perf_workflows.liger.paths import PACKAGE_FILES, Tree, module_of
from liger_perf_workflows.liger.top_level_names import dotted, imported

_MAY_IMPORT = (PACKAGE_FILES, "test/**/*.py", "benchmark/scripts/*.py")


def possible_importers(tree: Tree, paths: Collection[str]) -> dict[str, str]:
    """The other files that name one of these, by their paths."""
    found, stems = {}, [PurePosixPath(path).stem for path in paths]
    for path in (path for pattern in _MAY_IMPORT for path in tree.files(pattern) if path not in paths):
        # An odd file among the tests is no reason to stop a job.
        with suppress(UnicodeDecodeError, OSError):
            found[path] = tree.read(path)
    return {path: text for path, text in found.items() if any(stem in text for stem in stems)}


def names_imported_from(tree: Tree, paths: Collection[str]) -> set[str]:
    modules, importers = set(map(module_of, paths)), possible_importers(tree, paths)
    return {name for path, text in importers.items() for module, name in imports_in(path, text) if module in modules}


@lru_cache(maxsize=512)
def imports_in(path: str, source: str) -> list[tuple[str, str]]:
    """Each as a module and a name: by `from … import`, or as an attribute of something that is imported."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
        attributes = [dotted(each).partition(".") for each in nodes if isinstance(each, ast.Attribute)]
    except (SyntaxError, ValueError, RecursionError):  # Another platform's backend may be for a newer Python.
        return []
    bound = [its for each in nodes if isinstance(each, ast.Import | ast.ImportFrom) for its in imported(path, each)]
    meanings = {name: meant for name, meant, _ in bound}
    used = [meant for _, meant, _ in bound]
    used += [f"{meanings[first]}.{rest}" for first, _, rest in attributes if first and first in meanings]
    return [(module, name) for module, _, name in (each.rpartition(".") for each in used) if module]
