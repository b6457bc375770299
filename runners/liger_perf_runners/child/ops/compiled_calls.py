"""Calls under torch.compile, of several versions of one package in one process."""

import functools
from types import FunctionType
from typing import Any

import torch

from liger_perf_runners.child.ops.calls import Call, Inputs, Op, on_copies, op_of
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain import torch_internals
from liger_perf_workflows.cases.case import Case

# A trial that fails takes seconds, and each case's inputs are made twice.
_needing_copies: set[Case] = set()


class CompiledInputs(Inputs):
    def __init__(self, case: Case, device: str, original: Version, *others: Version) -> None:
        """The copies may cost time, so they are made only if some version needs them, and then for all."""
        if case not in _needing_copies:
            try:
                super().__init__(case, device, original)
                for version in others:
                    self.call(version).forward()
                return
            except RuntimeError:
                _needing_copies.add(case)
        super().__init__(case, device, original)

    def call(self, version: Version, trial: int | None = None) -> Call:
        version.activate()
        return self.call_of(_compiled(self.case, version, self.case in _needing_copies))


@functools.cache
def _compiled(case: Case, version: Version, copying: bool) -> Op:
    # A graph that was cached on disk for one version must not be taken for another's.
    torch_internals.ignore_cached_graphs()
    op = on_copies(op_of(case, version)) if copying else op_of(case, version)

    def call(*args: Any) -> Any:
        return op(*args)

    # Dynamo keeps its graphs on the code object and its modules in the globals, so each version gets its own.
    own = FunctionType(call.__code__.replace(), {"__builtins__": __builtins__}, closure=call.__closure__)
    compiled: Op = torch.compile(own, dynamic=False)
    return compiled
