"""Shows accesses outside a tensor: by a guard after its end on a GPU, and at each access in the interpreter."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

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
                raise IndexError(f"`{running[0]}` {verb} outside its tensors")
            return access(builder, *args, **kwargs)

        return mock.patch.object(InterpreterBuilder, method, check_and_access)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(GridExecutor, "__call__", note_arguments))
        stack.enter_context(checked("create_masked_load", "reads", 0, 1))
        stack.enter_context(checked("create_masked_store", "writes", 0, 2))
        stack.enter_context(checked("create_atomic_rmw", "writes", 1, 3))
        yield


def _within(pointers: Any, spans: list[tuple[int, int]]) -> bool:
    low, high = int(pointers.min()), int(pointers.max())
    return any(start <= low and high < end for start, end in spans) or bool(
        np.any([(start <= pointers) & (pointers < end) for start, end in spans], axis=0).all()
    )


def _bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.zeros(0, dtype=torch.uint8, device=storage.device).set_(storage)
