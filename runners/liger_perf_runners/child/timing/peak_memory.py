"""A call's peak memory, counting its inputs and the upstream gradient."""

import weakref
from typing import Any

import torch

from liger_perf_runners.child.ops.calls import Contender
from liger_perf_runners.child.toolchain.torch_internals import TorchDispatchMode, tree_leaves


def peak_on_gpu(contender: Contender) -> int:
    # Requested bytes, since the allocator's rounding depends on what ran before.
    torch.cuda.reset_peak_memory_stats()
    before: int = torch.cuda.memory_stats()["requested_bytes.all.current"]
    contender().run()
    peak: int = torch.cuda.memory_stats()["requested_bytes.all.peak"]
    return peak - before


def peak_by_counting(contender: Contender) -> int:
    """For a dry run: the most bytes that live tensors held at once."""
    counter = StorageCounter()
    with counter:
        contender().run()
    return counter.peak


class StorageCounter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak = 0
        self._live: dict[int, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count(result := func(*args, **(kwargs or {})))
        return result

    def count(self, tensors: Any) -> None:
        for storage in (each.untyped_storage() for each in tree_leaves(tensors) if torch.is_tensor(each)):
            if id(storage) not in self._live:
                self._live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._live.pop, id(storage))
        self.peak = max(self.peak, sum(self._live.values()))
