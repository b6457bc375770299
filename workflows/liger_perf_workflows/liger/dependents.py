"""What else in a checkout uses a kernel's code: other kernels, other files and tests."""

import re
from pathlib import PurePosixPath

from liger_perf_workflows.liger.name_graph import Name, Package
from liger_perf_workflows.liger.patched_models import patches_models
from liger_perf_workflows.liger.paths import CONVERGENCE_TESTS, PACKAGE_FOLDER, Tree, kernel_names, locate
from liger_perf_workflows.patch import Patch


def dependents(tree: Tree, kernel: str, patch: Patch) -> list[str]:
    """The other kernels that have a test file and run something that the patch changes."""
    package = Package.of(tree)
    changed = package.changed_in(package.with_patch(patch))
    others = (each for each in kernel_names(tree) if each != kernel and tree.files(locate(each, tree).tests))
    return [each for each in others if changed and changed & package.run_by(each)]


def tests_calling(tree: Tree, kernel: str, ops: list[str]) -> list[str]:
    """Those that may call one of the ops, the likeliest first: by their name, or by naming an op or its wrapper."""
    package, files = Package.of(tree), locate(kernel, tree)
    users: set[Name] = {(files.main, op) for op in ops}
    # A module, or a function of `functional.py`, and whatever builds on that.
    for _ in range(2):
        users |= {user for name in users for user in package.users_of(name) if not patches_models(user[0])}
    naming = re.compile("|".join(rf"\b{name}\b" for _, name in users if name) or "(?!)")
    paths = (path for path in tree.files("test/**/test_*.py") if not path.startswith(CONVERGENCE_TESTS))
    texts, main = {path: tree.read(path) for path in paths}, PurePosixPath(files.main)
    backends = {PurePosixPath(path).parent.name for path in package.files(f"{PACKAGE_FOLDER}/ops/*/__init__.py")} - {
        "ops"
    }
    own = backends & {part.strip("_") for part in main.parts}

    def unlikeliness(path: str) -> tuple[bool, ...]:
        is_for_another_backend = {name for name in backends if re.search(rf"[/_]{name}[/_]", path)} != own - {
            "backends"
        }
        return (
            path != files.tests,
            is_for_another_backend,
            not path.endswith(f"_{main.name}"),
            not any(op in texts[path] for op in ops),
        )

    found = (
        path
        for path, text in texts.items()
        if path == files.tests or path.endswith(f"/test_{main.name}") or naming.search(text)
    )
    return sorted(found, key=unlikeliness)
