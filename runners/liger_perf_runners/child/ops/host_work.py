"""Counts what a call asks of PyTorch: products, other launches, allocations, and waits for the GPU."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from liger_perf_runners.child.ops.calls import Call
from liger_perf_runners.child.toolchain.torch_internals import TorchDispatchMode, tree_leaves
from liger_perf_workflows.lab.readings import HostWork, Product
from liger_perf_workflows.request import Pass

# By the place of the left matrix. PyTorch's own counter misses those that work in place.
_PRODUCTS = {"mm": 0, "bmm": 0, "addmm": 1, "addmm_": 1, "baddbmm": 1, "baddbmm_": 1}
# What they give depends on values, which the host has to wait for.
_WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "unique_consecutive", "bincount"}


class HostWorkCounter(TorchDispatchMode):
    def __init__(self, call: Call) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.in_pass = Pass.FORWARD
        self._arguments = {_extent(arg): place for place, arg in enumerate(call.args) if torch.is_tensor(arg)}
        self._products: Counter[Product] = Counter()
        self._counts: Counter[str] = Counter()
        self._launches: Counter[Pass] = Counter()
        self._bytes: Counter[Pass] = Counter()

    @property
    def work(self) -> HostWork:
        products = [each.model_copy(update={"count": count}) for each, count in self._products.items()]
        by_pass = {"launches": self._launches.total(), "launches_in": self._launches, "bytes_in": self._bytes}
        return HostWork.model_validate({"products": products, **by_pass, **self._counts})

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), func.overloadpacket.__name__
        if func.is_view or name == "_unsafe_view":
            return result
        is_masking = name == "index" and any(each is not None and each.dtype == torch.bool for each in args[1])
        self._counts["synchronizations"] += name in _WAITING or is_masking
        if "empty" not in name and name != "_local_scalar_dense":
            self._launches[self.in_pass] += 1
            # `zeros_like` and its kin read only a shape.
            self._bytes[self.in_pass] += bytes_of(result if name.endswith("_like") else (args, result))
        self._counts["allocations"] += 0 if func._schema.is_mutable else len(_tensors(result))
        if product := self._product(func, args, kwargs or {}, result):
            self._products[product] += 1
        return result

    def _product(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Product | None:
        sides, reads = tuple[int, ...](), None
        if (first := _PRODUCTS.get(func.overloadpacket.__name__)) is not None:
            left, right = args[first : first + 2]
            sides, operations = (*left.shape[-2:], right.shape[-1]), 2 * left.numel() * right.shape[-1]
            reads = self._arguments.get(_extent(max(left, right, key=torch.numel)))
        elif count := flop_registry.get(func.overloadpacket):
            operations = count(*args, **kwargs, out_val=result)
        else:
            return None
        moved = sum(each.nbytes for each in _tensors((args, result)))
        return Product(
            in_pass=self.in_pass, sides=sides, count=1, operations=operations, bytes_moved=moved, reads=reads
        )


@contextmanager
def counting_host_work(call: Call) -> Iterator[HostWorkCounter]:
    # What an op compiles for itself would be hidden from the count.
    with torch.compiler.set_stance("force_eager"), HostWorkCounter(call) as counter:
        yield counter


def bytes_of(values: Any) -> int:
    """Of the tensors among them. A broadcast one holds fewer than its shape says."""
    return sum(min(e.nbytes, e.untyped_storage().nbytes()) for e in _tensors(values) if e.layout is torch.strided)


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), tensor.numel()


def _tensors(values: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(values) if torch.is_tensor(each)]
