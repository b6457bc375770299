"""Holds a variant to the oldest torch and Triton that the checkout declares, or that its file already needs."""

import ast
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from liger_perf_workflows.coverage.statements import is_kernel
from liger_perf_workflows.liger.paths import Tree
from liger_perf_workflows.patch import Patch

DECLARING_FILES = ("setup.py", "pyproject.toml")

Release = tuple[int, ...]
# A library, and a name as `versions.toml` writes it.
_Use = tuple[str, str]

_PREFIXES = {"triton": "triton.language.", "torch": "torch."}
_SINCE: dict[_Use, Release] = {
    (library, name): tuple(map(int, release.split(".")))
    for library, releases in tomllib.loads(Path(__file__).with_name("versions.toml").read_text()).items()
    for release, names in releases.items()
    for name in names.split()
}


def too_new(tree: Tree, patch: Patch) -> str:
    """Empty if it needs nothing newer. What stands behind a check of the version doesn't count."""
    for path, change in patch.files.items():
        before, after = (list(_uses(ast.parse(source))) for source in (change.old_text, change.new_text))
        for library, name in after:
            needed = [_SINCE[each] for each in before if each[0] == library]
            if (oldest := _declared(tree, library)) and _SINCE[library, name] > max([oldest, *needed]):
                first, declared = (".".join(map(str, each)) for each in (_SINCE[library, name], oldest))
                used = f"`{name}` of {library} {first}"
                return f"In `{path}` it uses {used}, but the checkout declares {library}>={declared}."
    return ""


def _declared(tree: Tree, library: str) -> Release | None:
    text = "".join(tree.read(path) for name in DECLARING_FILES for path in tree.files(name))
    found = re.findall(rf"""["']{library} *>= *(\d+(?:\.\d+)*)""", text)
    return min((tuple(map(int, each.split("."))) for each in found), default=None)


def _uses(tree: ast.Module) -> Iterator[_Use]:
    aliases = {"tl": "triton.language", "torch": "torch", "triton": "triton"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            aliases |= {each.asname: each.name for each in node.names if each.asname}
    return (use for use in _names_in(tree, aliases, in_kernel=False) if use in _SINCE)


def _names_in(node: ast.AST, aliases: dict[str, str], in_kernel: bool) -> Iterator[_Use]:
    if isinstance(node, ast.If) and "version" in ast.unparse(node.test):
        return
    if (
        isinstance(node, ast.Try)
        and node.handlers
        and all(_imported(each.body) == _imported(node.body) for each in node.handlers)
    ):
        # An old version takes the last way to the same names.
        node = node.handlers[-1] if _imported(node.body) else node
    full_names = []
    if isinstance(node, ast.ImportFrom):
        full_names = [f"{node.module}", *(f"{node.module}.{each.name}" for each in node.names)]
    elif isinstance(node, ast.Attribute):
        full_names = [_full_name(node, aliases)]
        yield from [("triton", f".{node.attr}")] * (in_kernel and ast.unparse(node).partition(".")[0] not in aliases)
    elif isinstance(node, ast.Call):
        full_names = [f"{_full_name(node.func, aliases)}({each.arg})" for each in node.keywords]
        yield from (("triton", f"({each.arg})") for each in node.keywords)
    for full_name in full_names:
        yield from ((library, full_name.removeprefix(p)) for library, p in _PREFIXES.items() if full_name.startswith(p))
    for child in ast.iter_child_nodes(node):
        yield from _names_in(child, aliases, in_kernel or is_kernel(node))


def _imported(body: list[ast.stmt]) -> set[str]:
    """Empty if it does anything else."""
    imports = [each for each in body if isinstance(each, ast.ImportFrom)]
    return {its.asname or its.name for each in imports for its in each.names} if imports == body else set()


def _full_name(node: ast.expr, aliases: dict[str, str]) -> str:
    first, dot, rest = ast.unparse(node).partition(".")
    return aliases.get(first, first) + dot + rest
