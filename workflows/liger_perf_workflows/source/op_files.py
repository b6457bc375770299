"""A kernel's own files, parsed: the Triton kernels in them, and the code that launches each."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import libcst as cst

from liger_perf_workflows.judging.portability.versions import DECLARING_FILES, too_new
from liger_perf_workflows.judging.static_checks import objection_to
from liger_perf_workflows.liger.importers import names_imported_from, possible_importers
from liger_perf_workflows.liger.paths import PACKAGE_FILES, SHARED_HELPERS, Texts, Tree, locate
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.source.flow import Flow
from liger_perf_workflows.source.syntax import argument, code, find, mentioned, statements
from liger_perf_workflows.source.tensors import may_overlap
from liger_perf_workflows.source.triton_kernel import Kernel
from liger_perf_workflows.source.values import Value, parameter, value

# What Liger imports from Triton's math libraries. All of it works on each element alone.
_MATH_IMPORT = re.compile(r"from triton\.language\.(?:math|extra[\w.]*libdevice) import (\w+)")
# Liger's style is one name to an import.
_HELPER_IMPORT = re.compile(r"(?m)^from (liger_kernel[\w.]+) import (\w+)$")
_parsed = lru_cache(maxsize=8)(cst.parse_module)


@dataclass(frozen=True)
class KernelCall:
    host: Flow
    call: cst.Call
    kernel: Kernel

    @property
    def statement(self) -> cst.BaseStatement:
        return self.host.statement(self.call)

    @property
    def grid_code(self) -> cst.BaseExpression:
        return grid_of(self.call)

    @property
    def grid(self) -> tuple[Value, ...]:
        """Empty unless it is a tuple."""
        grid = self.host.values.get(self.grid_code)
        return (
            grid.args
            if grid and grid.op == "Tuple" and not any(each.op == "StarredElement" for each in grid.args)
            else ()
        )

    def argument(self, parameter: str | None) -> cst.Arg | None:
        if parameter is None or parameter not in self.kernel.parameters:
            return None
        return argument(self.call, self.kernel.parameters.index(parameter), parameter)

    def given(self, parameter: str | None) -> Value | None:
        return self.host[passed.value] if (passed := self.argument(parameter)) else None

    @property
    def tensor(self) -> str | None:
        """A variable of the host that holds a tensor. One that the kernel touches only in a branch may be None."""
        for access in self.kernel.accesses:
            passed = self.argument(access.pointer)
            is_optional = any(isinstance(each, cst.If | cst.IfExp) for each in self.kernel.around(access.call))
            if passed and isinstance(passed.value, cst.Name) and not is_optional:
                return passed.value.value
        return None

    @property
    def overlaps_only_in_place(self) -> bool:
        """Where one tensor is read through a pointer and written through another, both go the same way through it."""
        kernel = self.kernel
        sources, targets = ({each.pointer for each in accesses} for accesses in (kernel.loads, kernel.writes))
        for source, target in product(sources, targets):
            read, written = self.given(source), self.given(target)
            if source != target and read and written and may_overlap(read, written):
                is_shifted = any(each.op in ("Subscript", ".narrow()") for each in read.parts ^ written.parts)
                ways = [{_outline(each.address) for each in kernel.through(its)} for its in (source, target)]
                if is_shifted or ways[0] != ways[1]:
                    return False
        return True

    def on_nvidia(self) -> str:
        """A condition that leaves other vendors' settings alone."""
        return (
            f'{self.tensor}.device.type == "cuda" and torch.version.hip is None'
            if self.tensor
            else "torch.version.cuda"
        )


class Project:
    def __init__(self, sources: Mapping[str, str], others: Mapping[str, str]) -> None:
        """`others` are the checkout's other files, which a rewrite has to keep working."""
        self.sources, self.others = dict(sources), others
        self.modules = {path: cst.parse_module(source) for path, source in sources.items() if path != SHARED_HELPERS}

    @classmethod
    def of(cls, kernel: str, tree: Tree) -> "Project":
        texts = {path: tree.read(path) for pattern in (PACKAGE_FILES, *DECLARING_FILES) for path in tree.files(pattern)}
        own = {path: texts.pop(path) for path in locate(kernel, tree).own}
        return cls(own, texts | possible_importers(tree, own))

    @cached_property
    def kernels(self) -> list[Kernel]:
        return [each for path, module in self.modules.items() for each in self._kernels_in(path, module, {path})]

    @cached_property
    def hosts(self) -> list[Flow]:
        """The functions and methods that run in Python."""
        return [
            Flow(path, function)
            for path, module in self.modules.items()
            for top in module.body
            for function in (statements(top) if isinstance(top, cst.ClassDef) else [top])
            if isinstance(function, cst.FunctionDef) and not _is_jit(function)
        ]

    @cached_property
    def launches(self) -> list[KernelCall]:
        return [launch for host in self.hosts for launch in self._launches_in(host)]

    def sole_launches(self) -> list[KernelCall]:
        """Of plain kernels that these files launch in one place, with settings of the caller's choice."""
        launched = [each.kernel for each in self.launches]
        return [
            each
            for each in self.launches
            if launched.count(each.kernel) == 1 and each.kernel.is_plain and not each.kernel.is_autotuned
            if each.overlaps_only_in_place
        ]

    @cached_property
    def imported_elsewhere(self) -> set[str]:
        return names_imported_from(Texts(self.others), self.modules)

    def may_be_used_elsewhere(self, kernel: Kernel) -> bool:
        return not kernel.name.startswith("_") or kernel.name in self.imported_elsewhere

    def patch_to(self, sources: Mapping[str, str]) -> Patch:
        changed = {path: source for path, source in sources.items() if source != self.source(path)}
        return Patch(files={path: FileChange(before=self.source(path), after=its) for path, its in changed.items()})

    def objection_to(self, sources: Mapping[str, str]) -> str:
        """Why the judge would refuse them unseen, as for a name that is too new. Empty if it wouldn't."""
        patch = self.patch_to(sources)
        return objection_to(patch, self.imported_elsewhere) or too_new(Texts(self.others), patch)

    def is_free(self, path: str, name: str) -> bool:
        return name not in mentioned(self.modules[path])

    def _kernels_in(self, path: str, module: cst.Module, importers: set[str]) -> Iterator[Kernel]:
        functions = [each for each in module.body if isinstance(each, cst.FunctionDef) and _is_jit(each)]
        source, called = self.source(path), {code(its.func) for each in functions for its in find(each, cst.Call)}
        lane_by_lane = set(_MATH_IMPORT.findall(source))
        for origin, name in _HELPER_IMPORT.findall(source):
            its = f"src/{origin.replace('.', '/')}.py"
            if name in called and its not in importers and (other := self.source(its)):
                helpers = self._kernels_in(its, _parsed(other), {*importers, its})
                lane_by_lane |= {name for each in helpers if each.name == name and each.is_lane_by_lane}
        for function in functions:
            yield (kernel := Kernel(path, function, lane_by_lane))
            if kernel.is_lane_by_lane:
                lane_by_lane.add(kernel.name)

    def source(self, path: str) -> str:
        return self.sources.get(path) or self.others.get(path, "")

    def _launches_in(self, host: Flow) -> Iterator[KernelCall]:
        for call in find(host.function, cst.Call):
            if isinstance(call.func, cst.Subscript) and call in host.values:
                named = [each for each in self.kernels if each.name == code(call.func.value)]
                if named and all(each.star != "*" for each in call.args):
                    yield KernelCall(host, call, min(named, key=lambda each: each.path != host.path))


def grid_of(launch: cst.Call) -> cst.BaseExpression:
    first, *others = (
        cst.ensure_type(each.slice, cst.Index).value for each in cst.ensure_type(launch.func, cst.Subscript).slice
    )
    return cst.Tuple([cst.Element(each) for each in (first, *others)]) if others else first


def _outline(address: Value) -> Value:
    """Without the names of its pointer and strides."""
    bare = address.bare
    return parameter("") if bare.op == "parameter" else value(bare.op, *map(_outline, bare.args), text=bare.text)


def _is_jit(function: cst.FunctionDef) -> bool:
    return any("triton.jit" in code(each) for each in function.decorators)
