"""Writes settings into the source as `if` blocks, and leaves every other line and comment as it was."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import libcst as cst
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider

from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.proposers.launch_settings.candidates import Setting
from liger_perf_workflows.proposers.launch_settings.knobs import Kind, Knob
from liger_perf_workflows.proposers.launch_settings.sites import Site
from liger_perf_workflows.source.gpu_checks import with_gpu_check
from liger_perf_workflows.source.insertions import passing


@dataclass(frozen=True)
class Branch:
    """Of a site's branches, the first whose condition holds applies."""

    condition: str
    setting: Setting
    comments: tuple[str, ...] = ()


@dataclass(frozen=True)
class Edit:
    site: Site
    gpu_condition: str
    branches: Sequence[Branch]

    @property
    def knobs(self) -> list[Knob]:
        used = {kind for branch in self.branches for kind, _ in branch.setting}
        return [knob for kind, knob in self.site.knobs.items() if kind in used]


def write_back(sources: dict[str, str], edits: Sequence[Edit]) -> Patch:
    files = {}
    for path in sorted({edit.site.path for edit in edits}):
        own = [edit for edit in edits if edit.site.path == path]
        module = MetadataWrapper(cst.parse_module(sources[path])).visit(_Inserter(own))
        files[path] = FileChange(before=sources[path], after=with_gpu_check(module).code)
    return Patch(files=files)


def _code(edit: Edit) -> list[str]:
    lines = list(dict.fromkeys(knob.setup for knob in edit.knobs if knob.setup))
    if len(edit.branches) == 1:
        (only,) = edit.branches
        condition = " and ".join(filter(None, [edit.gpu_condition, only.condition]))
        return [*lines, f"if {condition}:", *_indented(_body(edit.site, only))]
    first, *others = edit.branches
    shared = [comment for comment in first.comments if all(comment in each.comments for each in others)]
    chain = [f"# {comment}" for comment in shared]
    for index, branch in enumerate(edit.branches):
        opening = f"{'elif' if index else 'if'} {branch.condition}:" if branch.condition else "else:"
        own = replace(branch, comments=tuple(comment for comment in branch.comments if comment not in shared))
        chain += [opening, *_indented(_body(edit.site, own))]
    return [*lines, f"if {edit.gpu_condition}:", *_indented(chain)] if edit.gpu_condition else [*lines, *chain]


def _body(site: Site, branch: Branch) -> list[str]:
    changes = [
        f"{site.knobs[kind].target} {'*=' if kind is Kind.GRID else '='} {value}" for kind, value in branch.setting
    ]
    return [*(f"# {comment}" for comment in branch.comments), *changes]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _passing(call: cst.Call, knob: Knob) -> cst.Call:
    if knob.position is not None:
        return call.with_deep_changes(call.args[knob.position], value=cst.Name(knob.target))
    return passing(call, knob.argument) if knob.argument else call


class _Inserter(cst.CSTTransformer):
    METADATA_DEPENDENCIES = (ParentNodeProvider, PositionProvider)

    def __init__(self, edits: Sequence[Edit]) -> None:
        super().__init__()
        self._edits = edits

    def leave_IndentedBlock(
        self, original_node: cst.IndentedBlock, updated_node: cst.IndentedBlock
    ) -> cst.IndentedBlock:
        body: list[cst.BaseStatement] = []
        for original, updated in zip(original_node.body, updated_node.body, strict=True):
            for edit in self._edits:
                if edit.site.lines.start == self._line(original):
                    first, *rest = cst.parse_module("\n".join(_code(edit)) + "\n").body
                    # The new block is a paragraph of its own where the statement after it starts one.
                    spaced = any(line.comment is None for line in getattr(updated, "leading_lines", ()))
                    body += [first.with_changes(leading_lines=[cst.EmptyLine(indent=False)] * spaced), *rest]
            body.append(updated)
        return updated_node.with_changes(body=body)

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        if isinstance(original_node.func, cst.Subscript):
            for edit in self._edits:
                if edit.site.launch_line == self._line(original_node):
                    for knob in edit.knobs:
                        updated_node = _passing(updated_node, knob)
        return updated_node

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.Name:
        owner = self.get_metadata(ParentNodeProvider, original_node)
        if original_node not in (getattr(owner, "keyword", None), getattr(owner, "attr", None)):
            for edit in self._edits:
                for knob in edit.knobs:
                    if knob.shadows == original_node.value and self._line(original_node) in edit.site.lines:
                        return updated_node.with_changes(value=knob.target)
        return updated_node

    def _line(self, node: cst.CSTNode) -> int:
        return self.get_metadata(PositionProvider, node).start.line
