"""Counts the operations of `tl.dot` as kernels run, in a twin of the package whose kernels add them up."""

import ast
import traceback
from functools import cached_property

import torch

from liger_perf_runners.child.ops.calls import Inputs
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.autotuning import untuned
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.lab.readings import Launch, Traffic
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.paths import Folder
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.request import Pass

_DOT = "tl.dot"


class DotCounter:
    def __init__(self, task: ChildTask, kernel: str, patch: Patch | None) -> None:
        self._task, self._kernel, self._patch = task, kernel, patch or Patch(files={})

    def added_to(self, work: dict[Pass, Traffic], inputs: Inputs, launches: list[Launch]) -> dict[Pass, Traffic]:
        """Where they can't be counted, the limit stays lower than it could be, which is still a limit."""
        if not (launches and self._sources):
            return work
        try:
            counted = self.count(inputs)
        except Exception:
            traceback.print_exc()
            return work
        return {
            each: its.model_copy(update={"operations": its.operations + counted[each]}) for each, its in work.items()
        }

    def count(self, inputs: Inputs) -> dict[Pass, int]:
        call, counted = inputs.call(self._twin), {}
        with untuned():
            for which, run in ((Pass.FORWARD, call.forward), (Pass.BACKWARD, call.backward)):
                self._total.zero_()
                run()
                counted[which] = int(self._total)
        return counted

    @cached_property
    def _sources(self) -> dict[str, str]:
        """Of the files with a product that the kernel runs."""
        package = Package.of(Folder(self._task.checkout)).with_patch(self._patch)
        paths = {path for path, _ in package.run_by(self._kernel)}
        return {path: package.by_path[path] for path in paths if f"{_DOT}(" in package.by_path[path]}

    @cached_property
    def _total(self) -> torch.Tensor:
        return torch.zeros((), dtype=torch.int64, device=self._task.device)

    @cached_property
    def _twin(self) -> Version:
        address = self._total.data_ptr()
        files = {path: FileChange(before=its, after=counting(its, address)) for path, its in self._sources.items()}
        return Version(self._task, self._kernel, Patch(files=self._patch.files | files))


def counting(source: str, address: int) -> str:
    """Each statement with a product first adds its operations to the number at that address."""
    total = f"tl.full([], {address}, tl.int64).to(tl.pointer_type(tl.int64))"

    class Counting(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> object:
            if not isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return):
                return self.generic_visit(node)
            dots = (each for each in ast.walk(node) if isinstance(each, ast.Call) and ast.unparse(each.func) == _DOT)
            sides = [[ast.unparse(side) for side in dot.args[:2]] for dot in dots if dot.args[1:]]
            counts = (f"tl.atomic_add({total}, 2 * ({left}).numel * ({right}).shape[-1])" for left, right in sides)
            return [*(ast.parse(each).body[0] for each in counts), node]

    tree = ast.parse(source)
    Counting().generic_visit(tree)
    return ast.unparse(tree)
