"""Puts a variant's changes behind a check for the GPU that they were measured on, with the old code for all others."""

import ast
import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import libcst as cst
from libcst import matchers

from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.liger.paths import SHARED_HELPERS
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.source.gpu_checks import gpu_condition, with_gpu_check
from liger_perf_workflows.source.insertions import passing, taking

FLAG, _SECOND = "TUNED", "_tuned"
# What gating may add to a kernel. With more, the two versions share too little.
_MOST_OF_THE_OLD_LINES, _A_FEW_LINES = 0.5, 10
_LAUNCH = matchers.Call(func=matchers.Subscript(value=matchers.Name()))
_OF_A_TENSOR = matchers.Attribute(value=matchers.Name(), attr=matchers.OneOf(*map(matchers.Name, ("shape", "device"))))
_Block = Sequence[cst.BaseStatement]


class Reach(Enum):
    """Which changes are gated. Less makes a smaller diff, and is often enough."""

    # Only inside kernels, and not a loop's header.
    KERNELS = auto()
    # On the host too, but for launches and new statements, which tend to hold settings that are gated already.
    STATEMENTS = auto()
    EVERYTHING = auto()


def gated(patch: Patch, machine: Machine, kernels: set[str], reach: Reach) -> Patch:
    """`kernels` are those whose own code is to be gated. Each gets a flag from its launches.

    One that has lost or renamed a parameter can't hold its old code too, and one that is changed throughout couldn't be
    read if it did. Each of those becomes a second kernel.
    """
    old, new = (
        {name[-1]: each for source in sources for name, each in _functions(source).items()}
        for sources in ([change.old_text for change in patch.files.values()], patch.sources.values())
    )
    kernels = kernels & old.keys() & new.keys()
    copied = {name for name in kernels if not _can_hold_both(old[name], new[name], reach)}
    files = {}
    for path, change in patch.files.items():
        gate = _Gate(_functions(change.old_text), machine, kernels - copied, copied, reach)
        after = (
            change.after
            if path == SHARED_HELPERS
            else with_gpu_check(cst.parse_module(change.new_text).visit(gate)).code
        )
        files[path] = FileChange(before=change.before, after=after)
    return Patch(files=files)


def _can_hold_both(old: cst.FunctionDef, new: cst.FunctionDef, reach: Reach) -> bool:
    merged = _Merge(FLAG, reach, on_the_host=False).inside(old, new)
    has_its_parameters = _parameters(new)[: len(_parameters(old))] == _parameters(old)
    lines = len(_code(merged).splitlines()) - len(_code(new).splitlines())
    return has_its_parameters and lines <= _MOST_OF_THE_OLD_LINES * len(_code(old.body).splitlines()) + _A_FEW_LINES


def _functions(source: str) -> dict[tuple[str, ...], cst.FunctionDef]:
    found: dict[tuple[str, ...], cst.FunctionDef] = {}
    for top in cst.parse_module(source).body:
        owner = (top.name.value,) if isinstance(top, cst.ClassDef) else ()
        inside = top.body.body if isinstance(top, cst.ClassDef) else [top]
        found |= {(*owner, each.name.value): each for each in inside if isinstance(each, cst.FunctionDef)}
    return found


def _parameters(function: cst.FunctionDef) -> list[str]:
    return [each.name.value for each in function.params.params]


class _Gate(cst.CSTTransformer):
    def __init__(
        self,
        old: dict[tuple[str, ...], cst.FunctionDef],
        machine: Machine,
        kernels: set[str],
        copied: set[str],
        reach: Reach,
    ):
        super().__init__()
        self._old, self._machine, self._kernels, self._reach = old, machine, kernels, reach
        self._copied, self._scope = copied, list[str]()

    def on_visit(self, node: cst.CSTNode) -> bool:
        self._scope += [node.name.value] if isinstance(node, cst.ClassDef | cst.FunctionDef) else []
        return not isinstance(node, cst.FunctionDef)

    def leave_ClassDef(self, original_node: cst.ClassDef, updated_node: cst.ClassDef) -> cst.ClassDef:
        self._scope.pop()
        return updated_node

    def leave_FunctionDef(self, original_node: cst.FunctionDef, updated_node: cst.FunctionDef) -> Any:
        old, function, name = self._old.get(tuple(self._scope)), updated_node, self._scope.pop()
        if name in self._copied and old:
            return cst.FlattenSentinel([old, function.with_changes(name=cst.Name(name + _SECOND))])
        if name in self._kernels and old:
            merged = _Merge(FLAG, self._reach, on_the_host=False).inside(old, function)
            return taking(merged, f"{FLAG}: tl.constexpr = False")
        if any("triton.jit" in _code(each.decorator) for each in function.decorators):
            return function
        if (condition := gpu_condition(self._machine, _a_tensor_of(function))) is None:
            return function

        def flagged(launch: Any, _: Any) -> Any:
            return passing(launch, f"{FLAG}={condition}") if launch.func.value.value in self._kernels else launch

        if self._copied:
            named = matchers.OneOf(*map(matchers.Name, self._copied))
            renamed = matchers.replace(function, named, lambda node, _: cst.Name(_code(node) + _SECOND))
            function = cst.ensure_type(renamed, cst.FunctionDef)
        if old and self._reach is not Reach.KERNELS:
            function = _Merge(condition, self._reach, on_the_host=True).inside(old, function)
        return cst.ensure_type(matchers.replace(function, _LAUNCH, flagged), cst.FunctionDef)


@dataclass(frozen=True)
class _Merge:
    """Makes code that is the new version where the condition holds, and the old one elsewhere."""

    condition: str
    reach: Reach
    on_the_host: bool

    def inside(self, old: Any, new: Any) -> Any:
        if not all(isinstance(getattr(each, "body", None), cst.IndentedBlock) for each in (old, new)):
            return new
        new = new.with_changes(body=new.body.with_changes(body=self._block(old.body.body, new.body.body)))
        return new.with_changes(orelse=self.inside(old.orelse, new.orelse)) if getattr(new, "orelse", None) else new

    def _block(self, old: _Block, new: _Block) -> list[cst.BaseStatement]:
        matcher = difflib.SequenceMatcher(None, list(map(self._key, old)), list(map(self._key, new)), autojunk=False)
        merged: list[cst.BaseStatement] = []
        new = list(new)
        for kind, i1, i2, j1, j2 in matcher.get_opcodes():
            if kind == "delete" and new[j1:] and _comments(old[i1]) == _comments(new[j1]) != []:
                # They stayed when the statement under them went, and now stand over its gate.
                new[j1] = new[j1].with_changes(leading_lines=[cst.EmptyLine(indent=False)])
            if kind == "equal":
                merged += map(self.inside, old[i1:i2], new[j1:j2])
            else:
                merged += new[j1:j2] if self._stays(old[i1:i2], new[j1:j2]) else [self._choice(old[i1:i2], new[j1:j2])]
        return merged

    def _key(self, statement: Any) -> str:
        """The same for statements that differ at most in the blocks inside them."""
        if isinstance(statement, cst.For) and self.reach is not Reach.EVERYTHING:
            return f"for {_code(statement.target)}"
        tree = ast.parse(_code(statement)).body[0]
        if isinstance(tree, ast.Expr) and isinstance(tree.value, ast.Constant):
            return "a docstring"
        return ast.dump(_emptied(tree)) if isinstance(statement, cst.If | cst.For | cst.With) else ast.dump(tree)

    def _stays(self, old: _Block, new: _Block) -> bool:
        if not self.on_the_host or self.reach is Reach.EVERYTHING:
            return False
        return all(matchers.findall(each, _LAUNCH) or _code(each).lstrip().startswith("grid") for each in old)

    def _choice(self, old: _Block, new: _Block) -> cst.If:
        first: Any = (new or old)[0]
        # The first statement's comments are about both versions.
        bodies = [cst.IndentedBlock([its[0].with_changes(leading_lines=()), *its[1:]]) for its in (new, old) if its]
        negated = self.condition.replace(" == ", " != ") if " == " in self.condition else f"not {self.condition}"
        test = cst.parse_expression(self.condition if new else negated)
        return cst.If(test, bodies[0], cst.Else(bodies[1]) if bodies[1:] else None, leading_lines=first.leading_lines)


def _comments(statement: Any) -> list[str]:
    return [each.comment.value for each in statement.leading_lines if each.comment]


def _emptied(tree: Any) -> Any:
    orelse = getattr(tree, "orelse", [])
    tree.body = []
    if orelse:
        is_elif = len(orelse) == 1 and isinstance(orelse[0], ast.If) and orelse[0].col_offset == tree.col_offset
        tree.orelse = [_emptied(orelse[0]) if is_elif else ast.Pass()]
    return tree


def _a_tensor_of(function: cst.FunctionDef) -> str | None:
    asked = (cst.ensure_type(each, cst.Attribute).value for each in matchers.findall(function, _OF_A_TENSOR))
    return next((name for name in map(_code, asked) if name in _parameters(function)), None)


def _code(node: cst.CSTNode) -> str:
    return cst.Module([]).code_for_node(node)
