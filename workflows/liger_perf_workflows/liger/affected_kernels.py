"""A commit's kernels, and whether one runs the same code in two commits. It needs only the texts of the files."""

import hashlib
from collections.abc import Mapping
from enum import StrEnum

from liger_perf_workflows.liger.name_graph import Name, Package
from liger_perf_workflows.liger.paths import PACKAGE_FOLDER, kernel_names

Sources = Mapping[str, str]


class Change(StrEnum):
    CHANGED = "changed"
    NEW = "new"
    REMOVED = "removed"


def is_source(path: str) -> bool:
    """Whether it is code of the package. Only such files need be given here."""
    return path.startswith(f"{PACKAGE_FOLDER}/") and path.endswith(".py")


def kernels_in(sources: Sources) -> list[str]:
    return kernel_names(Package(sources))


def code_digest(sources: Sources, kernel: str) -> str:
    """Equal for two commits in which the kernel runs the same code."""
    return digest_of(package := Package(sources), package.run_by(kernel))


def digest_of(package: Package, names: set[Name]) -> str:
    code = [(name, package.meaning(name)) for name in sorted(names)]
    return hashlib.sha256(repr(code).encode()).hexdigest()
