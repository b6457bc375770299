"""Takes one pass's changes out of a patch, and keeps the other's."""

import ast
import difflib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import libcst as cst

from liger_perf_workflows.liger.name_graph import Name, Package
from liger_perf_workflows.liger.top_level_names import definitions_in
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.request import Pass
from liger_perf_workflows.source.syntax import code, statements

_METHODS = {Pass.FORWARD: {"forward", "setup_context"}, Pass.BACKWARD: {"backward"}}
_Block = Sequence[cst.BaseStatement]


@dataclass(frozen=True)
class _PassCode:
    """What one pass of the autograd functions in some files runs."""

    package: Package
    names: set[Name]

    @classmethod
    def of(cls, which: Pass, package: Package, paths: Collection[str]) -> "_PassCode":
        trees, functions = {path: ast.parse(package.read(path)) for path in paths}, []
        for path, tree in trees.items():
            for top in tree.body:
                if isinstance(top, ast.ClassDef) and any(_method(each) == "backward" for each in top.body):
                    top.body = [each for each in top.body if _method(each) not in _METHODS[which.other]] or [ast.Pass()]
                    functions.append((path, top.name))
        alone = Package({**package.by_path, **{path: ast.unparse(tree) for path, tree in trees.items()}})
        return cls(alone, alone.reached_from(functions))

    def is_same_as(self, other: "_PassCode") -> bool:
        return (self.names | other.names).isdisjoint(self.package.changed_in(other.package))


def with_original(which: Pass, patch: Patch, package: Package, own: Collection[str]) -> Patch | None:
    """None unless the patch changes both passes, and no code that they share.

    What forward saves may no longer be what backward expects: only running the result can tell.
    """
    paths, changed = {*own, *patch.files}, package.with_patch(patch)
    wanted, unwanted = (_PassCode.of(which, each, paths) for each in (package, changed))
    kept, replaced = (_PassCode.of(which.other, each, paths) for each in (changed, package))
    if wanted.is_same_as(unwanted) or kept.is_same_as(replaced):
        return None
    undone = (wanted.names | unwanted.names) - kept.names
    files = {path: _undone_in(path, change, undone, _METHODS[which]) for path, change in patch.files.items()}
    result = Patch(files={path: change for path, change in files.items() if change.before != change.after})
    mixed = package.with_patch(result)
    is_exact = wanted.is_same_as(_PassCode.of(which, mixed, paths))
    return result if is_exact and kept.is_same_as(_PassCode.of(which.other, mixed, paths)) else None


def _undone_in(path: str, change: FileChange, undone: set[Name], methods: set[str]) -> FileChange:
    old, new = map(cst.parse_module, (change.old_text, change.new_text))
    classes = {each.name.value: each for each in old.body if isinstance(each, cst.ClassDef)}
    body = list(_mixed(path, old.body, new.body, {name for file, name in undone if file == path}))
    for at, top in enumerate(body):
        if isinstance(top, cst.ClassDef) and "backward" in map(_method, statements(top)) and top.name.value in classes:
            inside = _mixed(path, statements(classes[top.name.value]), statements(top), methods)
            body[at] = top.with_changes(body=top.body.with_changes(body=list(inside)))
    return FileChange(before=change.before, after=new.with_changes(body=body).code)


def _mixed(path: str, old: _Block, new: _Block, undone: set[str]) -> Iterator[cst.BaseStatement]:
    """The old statements that define only those names, each in its place among the other new ones.

    A docstring defines none. The new one may describe the pass that goes.
    """
    names = {each: frozenset(definitions_in(path, code(each))) for each in (*old, *new)}
    taken_back = {each for each, its in names.items() if its <= undone}
    matcher = difflib.SequenceMatcher(None, [names[each] for each in old], [names[each] for each in new], False)
    for kind, i1, i2, j1, j2 in matcher.get_opcodes():
        if kind == "equal":
            pairs = zip(old[i1:i2], new[j1:j2], strict=True)
            yield from (before if before in taken_back else after for before, after in pairs)
        else:
            yield from (each for each in old[i1:i2] if each in taken_back)
            yield from (each for each in new[j1:j2] if each not in taken_back)


def _method(statement: ast.stmt | cst.BaseStatement) -> str | None:
    match statement:
        case ast.FunctionDef(name=name) | cst.FunctionDef(name=cst.Name(value=name)):
            return name
    return None
