"""Times each Triton kernel at several addresses, since where its code lies can move its time by half a microsecond."""

from collections.abc import Hashable, Mapping
from itertools import cycle
from typing import Any, TypeVar

from liger_perf_runners.child.ops.calls import Call, Contender
from liger_perf_runners.child.toolchain.launch_hooks import compiled_kernels_of, load_copy, run_from

K = TypeVar("K", bound=Hashable)

_COPIES = 6
# The first call at an address finds the instruction cache cold, and must not be the usual one.
_CALLS_IN_A_ROW = 4


class CodeCopies:
    def __init__(self) -> None:
        self._functions: dict[Any, list[int]] = {}

    def load(self, contenders: Mapping[K, Contender]) -> dict[K, list[Any]]:
        """The compiled kernels that each launches. Their copies alternate, so that none has a region to itself."""
        launched = {name: compiled_kernels_of(contender().run) for name, contender in contenders.items()}
        new = dict.fromkeys(each for its in launched.values() for each in its if each not in self._functions)
        for _ in range(_COPIES):
            for kernel in new:
                self._functions.setdefault(kernel, []).append(load_copy(kernel))
        return launched

    def moving(self, contender: Contender, kernels: list[Any]) -> Contender:
        """The contender, with its kernels going from copy to copy."""
        turns = cycle(copy for copy in range(_COPIES) for _ in range(_CALLS_IN_A_ROW))

        def call() -> Call:
            copy = next(turns)
            for kernel in kernels:
                run_from(kernel, self._functions[kernel][copy])
            return contender()

        return call
