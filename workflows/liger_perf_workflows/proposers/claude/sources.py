"""What surrounds the editable files in the checkout, which a model is shown beside them."""

import ast
from collections.abc import Iterator, Mapping
from functools import cache

from liger_perf_workflows.lab.protocol import Lab

_PACKAGE = "liger_kernel"
_LONGEST_HELPER = 4000


def helpers(lab: Lab, sources: Mapping[str, str]) -> dict[str, str]:
    """The short functions that the editable files import from the rest of the checkout, by their full names."""
    found = {}
    for module, name in (each for source in sources.values() for each in _imports(source)):
        if (path := _file(module)) not in sources and lab.files(path):
            source = lab.read(path)
            for node in _statements(source):
                if isinstance(node, ast.FunctionDef) and node.name == name:
                    found[f"{module}.{name}"] = ast.get_source_segment(source, node) or ""
    return {name: code for name, code in found.items() if len(code) <= _LONGEST_HELPER}


def names_used_elsewhere(lab: Lab, sources: Mapping[str, str]) -> list[str]:
    modules = {path.removeprefix("src/").removesuffix(".py").replace("/", ".") for path in sources}
    others = (lab.read(path) for path in lab.files(f"src/{_PACKAGE}/**/*.py") if path not in sources)
    users = (source for source in others if any(module in source for module in modules))
    return sorted({name for source in users for module, name in _imports(source) if module in modules})


def _imports(source: str) -> Iterator[tuple[str, str]]:
    for node in (each for statement in _statements(source) for each in ast.walk(statement)):
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith(_PACKAGE):
            yield from ((node.module, alias.name) for alias in node.names)


@cache
def _statements(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except SyntaxError:  # A backend for another platform may be written for a newer Python.
        return []


def _file(module: str) -> str:
    return f"src/{module.replace('.', '/')}.py"
