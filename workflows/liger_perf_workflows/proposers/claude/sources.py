"""What surrounds the editable files in the checkout, which a model is shown beside them."""

import ast
from collections.abc import Mapping
from functools import cache

from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.importers import imports_in
from liger_perf_workflows.liger.paths import PACKAGE

_LONGEST_HELPER = 4000


def helpers(lab: Lab, sources: Mapping[str, str]) -> dict[str, str]:
    """The short functions that the editable files import from the rest of the checkout, by their full names."""
    found = {}
    for module, name in (each for importer in sources.items() for each in imports_in(*importer)):
        if module.startswith(PACKAGE) and (path := _file(module)) not in sources and lab.files(path):
            source = lab.read(path)
            for node in _statements(source):
                if isinstance(node, ast.FunctionDef) and node.name == name:
                    found[f"{module}.{name}"] = ast.get_source_segment(source, node) or ""
    return {name: code for name, code in found.items() if len(code) <= _LONGEST_HELPER}


@cache
def _statements(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except SyntaxError:  # A backend for another platform may be written for a newer Python.
        return []


def _file(module: str) -> str:
    return f"src/{module.replace('.', '/')}.py"
