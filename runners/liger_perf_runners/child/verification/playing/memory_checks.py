"""Shows accesses outside a tensor: by a canary after its end, and by offsets that would overflow in a larger one."""

from contextlib import AbstractContextManager
from weakref import WeakKeyDictionary

import torch

from liger_perf_runners.child.toolchain.interpreter import interpreting
from liger_perf_runners.child.toolchain.interpreter_hooks import on_32_bit_product
from liger_perf_workflows.cases.case import Case

# Fewer would be spanned by the offsets into a buffer with a row for each program.
_ROWS_THAT_SHOW_OFFSETS = 32
_CANARY_BYTES = 2**14
# NaN in every float format, so that reading the canary shows too.
_CANARY_VALUE = 0xFF

_canary_starts: WeakKeyDictionary[torch.UntypedStorage, int] = WeakKeyDictionary()


def add_canary(tensor: torch.Tensor) -> None:
    storage = tensor.untyped_storage()
    if tensor.is_cuda and storage not in _canary_starts:
        start = _canary_starts[storage] = storage.nbytes()
        storage.resize_(start + _CANARY_BYTES)
        _bytes(storage)[start:].fill_(_CANARY_VALUE)


def canary_is_broken(tensor: torch.Tensor) -> bool:
    start = _canary_starts.get(storage := tensor.untyped_storage())
    return start is not None and bool((_bytes(storage)[start:] != _CANARY_VALUE).any())


class NarrowOffsets:
    """No interpreted case has 2³¹ elements. But a product of 32 bits that spans its rows would overflow there."""

    def __init__(self, least: int) -> None:
        self._least = least
        self.passes: set[str] = set()

    @classmethod
    def on(cls, case: Case) -> "NarrowOffsets | None":
        has_rows_enough = case.main.elements >= _ROWS_THAT_SHOW_OFFSETS * case.width > _ROWS_THAT_SHOW_OFFSETS
        return cls(case.main.elements * 3 // 4) if interpreting() and has_rows_enough else None

    def noting(self, which: str) -> AbstractContextManager[object]:
        return on_32_bit_product(self._least, lambda: self.passes.add(which))


def _bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.zeros(0, dtype=torch.uint8, device=storage.device).set_(storage)
