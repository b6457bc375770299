"""What the rest of a checkout uses of some of its files. Tests count: some launch a kernel themselves."""

import ast
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import PurePosixPath

from liger_perf_workflows.liger.paths import PACKAGE_FILES, Tree, module_of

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
    except (SyntaxError, ValueError, RecursionError):  # Another platform's backend may be for a newer Python.
        return []
    bound = list(_bindings(nodes, module_of(str(PurePosixPath(path).parent))))
    meanings = dict(bound)
    attributes = (_full_name(each, meanings) for each in nodes if isinstance(each, ast.Attribute))
    parts = (full.rpartition(".") for full in (*(full for _, full in bound), *attributes))
    return [(module, name) for module, _, name in parts if module]


def _bindings(nodes: list[ast.AST], package: str) -> Iterator[tuple[str, str]]:
    """Each name that an import binds, and what it stands for."""
    for node in nodes:
        if isinstance(node, ast.Import):
            tops = (each.name.partition(".")[0] for each in node.names if not each.asname)
            yield from ((top, top) for top in tops)
            yield from ((each.asname, each.name) for each in node.names if each.asname)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((each.asname or each.name, f"{module}.{each.name}") for each in node.names)


def _full_name(node: ast.expr, meanings: dict[str, str]) -> str:
    """Empty unless it starts with an imported name."""
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    start = meanings.get(node.id) if isinstance(node, ast.Name) else None
    return ".".join([start, *reversed(attributes)]) if start else ""
