"""Another commit as a patch on a lab's own, which is how the judge and the timer take a second version."""

import ast
import functools
from dataclasses import dataclass

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.affected_kernels import Sources
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.paths import Texts, locate
from liger_perf_workflows.patch import FileChange, Patch


def sources_of(lab: Lab) -> Sources:
    return Package.of(lab).by_path


def sources_at(lab: Lab, commit: str) -> Sources:
    with lab.at(commit) as other:
        return sources_of(other)


def patch_between(base: Sources, head: Sources) -> Patch:
    paths = sorted(path for path in {*base, *head} if base.get(path) != head.get(path))
    return Patch(files={path: FileChange(before=base.get(path), after=head.get(path)) for path in paths})


def can_take(base: Sources, head: Sources, kernel: str, case: Case) -> bool:
    """Whether a call that was recorded at the base means the same to the head."""
    try:
        old, new = (_forward(its.get(locate(kernel, Texts(its)).main, ""), case.op) for its in (base, head))
    except (SyntaxError, ValueError):
        return True  # Running it will show that it is broken.
    if old is None or new is None or case.wrapping:
        return old is None or case.wrapping is not None
    used = old.names[: len(case.args)]
    moved = any(name in new.names and new.names.index(name) != place for place, name in enumerate(used))
    return not moved and new.required <= len(case.args) and (new.open_ended or len(case.args) <= len(new.names))


@dataclass(frozen=True)
class _Signature:
    names: list[str]
    required: int
    open_ended: bool


@functools.lru_cache(maxsize=64)
def _forward(source: str, op: str) -> _Signature | None:
    classes = (node for node in ast.parse(source).body if isinstance(node, ast.ClassDef) and node.name == op)
    for method in (node for each in classes for node in each.body):
        if isinstance(method, ast.FunctionDef) and method.name == "forward":
            names = [
                each.arg for each in (*method.args.posonlyargs, *method.args.args) if each.arg not in ("ctx", "cls")
            ]
            return _Signature(names, len(names) - len(method.args.defaults), method.args.vararg is not None)
    return None
