"""Shows accesses outside a tensor: by a guard after its end on a GPU, and at each access in the interpreter."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

from liger_perf_runners.child.toolchain.interpreter import interpreting
from liger_perf_workflows.cases.case import Case

OUTSIDE = "outside its tensors"

# Fewer would be spanned by the offsets into a buffer with a row for each program.
_ROWS_THAT_SHOW_OFFSETS = 32
_GUARD_BYTES = 2**14
# NaN in every float format, so that reading the guard shows too.
_GUARD_VALUE = 0xFF

_guard_starts: WeakKeyDictionary[torch.UntypedStorage, int] = WeakKeyDictionary()


def add_guard(tensor: torch.Tensor) -> None:
    storage = tensor.untyped_storage()
    if tensor.is_cuda and storage not in _guard_starts:
        start = _guard_starts[storage] = storage.nbytes()
        storage.resize_(start + _GUARD_BYTES)
        _bytes(storage)[start:].fill_(_GUARD_VALUE)


def guard_is_broken(tensor: torch.Tensor) -> bool:
    start = _guard_starts.get(storage := tensor.untyped_storage())
    return start is not None and bool((_bytes(storage)[start:] != _GUARD_VALUE).any())


@contextmanager
def interpreter_within_bounds() -> Iterator[None]:
    """The interpreter follows raw pointers, so a stray one would otherwise pass unseen or crash the process."""
    spans: list[tuple[int, int]] = []
    running: list[str] = []
    launch = GridExecutor.__call__

    def note_arguments(executor: Any, *args: Any, **kwargs: Any) -> Any:
        values = (getattr(each, "base", each) for each in tree_leaves((args, kwargs)))
        storages = [each.untyped_storage() for each in values if torch.is_tensor(each)]
        spans[:] = [(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in storages]
        running[:] = [executor.fn.__name__]
        return launch(executor, *args, **kwargs)

    def checked(method: str, verb: str, pointers_at: int, mask_at: int) -> Any:
        access = getattr(InterpreterBuilder, method)

        def check_and_access(builder: Any, *args: Any, **kwargs: Any) -> Any:
            pointers = np.asarray(args[pointers_at].data)
            used = pointers[np.broadcast_to(args[mask_at].data, pointers.shape).astype(bool)]
            if used.size and not _within(used, spans):
                raise IndexError(f"`{running[0]}` {verb} {OUTSIDE}")
            return access(builder, *args, **kwargs)

        return mock.patch.object(InterpreterBuilder, method, check_and_access)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(GridExecutor, "__call__", note_arguments))
        stack.enter_context(checked("create_masked_load", "reads", 0, 1))
        stack.enter_context(checked("create_masked_store", "writes", 0, 2))
        stack.enter_context(checked("create_atomic_rmw", "writes", 1, 3))
        yield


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
        multiply = InterpreterBuilder.create_mul

        def note_and_multiply(builder: Any, left: Any, right: Any) -> Any:
            product = multiply(builder, left, right)
            if product.data.dtype == np.int32 and product.data.max() >= self._least:
                self.passes.add(which)
            return product

        return mock.patch.object(InterpreterBuilder, "create_mul", note_and_multiply)


def _within(pointers: Any, spans: list[tuple[int, int]]) -> bool:
    low, high = int(pointers.min()), int(pointers.max())
    return any(start <= low and high < end for start, end in spans) or bool(
        np.any([(start <= pointers) & (pointers < end) for start, end in spans], axis=0).all()
    )


def _bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.zeros(0, dtype=torch.uint8, device=storage.device).set_(storage)
