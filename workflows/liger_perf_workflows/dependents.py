"""The other kernels that run a kernel's code, and the names that they import from it."""

import ast
import re
from pathlib import PurePosixPath

from liger_perf_workflows.lab import Lab
from liger_perf_workflows.naming import gate_file
from liger_perf_workflows.patch import editable_files, kernel_file


def dependents(lab: Lab, kernel: str) -> list[str]:
    """Those that have a test file, however many imports away."""
    sources = {name: _source(lab, name) for name in kernel_names(lab)}
    found = [kernel]
    for used in found:
        # A kernel may also reach another through the dispatcher, by a name that the other registers.
        registered = re.findall(r'register_op\(\s*"(\w+)"', sources.get(used, ""))
        uses = re.compile(
            "|".join([rf"\bliger_kernel\.ops\.{used}\b", *(rf'dispatch\(\s*"{op}"' for op in registered)])
        )
        found += [name for name, source in sources.items() if name not in found and uses.search(source)]
    return sorted(name for name in found[1:] if lab.files(gate_file(name)))


def names_imported_from(lab: Lab, kernel: str) -> set[str]:
    module, names = f"liger_kernel.ops.{kernel}", set()
    for path in set(lab.files("src/liger_kernel/**/*.py")) - set(editable_files(kernel)):
        if f"from {module} import" in (source := lab.read(path)):
            imports = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom))
            names |= {alias.name for node in imports if node.module == module for alias in node.names}
    return names


def kernel_names(lab: Lab) -> list[str]:
    return [PurePosixPath(path).stem for path in lab.files(kernel_file("[a-z]*"))]


def _source(lab: Lab, kernel: str) -> str:
    return "".join(lab.read(path) for path in editable_files(kernel) if lab.files(path))
