"""Looks at what a kernel does in Triton's interpreter."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

from liger_perf_runners.child.toolchain.failures import NOT_INTERPRETED, StrayAccess
from liger_perf_workflows.lab.experiments import MOST_PROGRAMS_INTERPRETED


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
                raise StrayAccess(f"`{running[0]}` {verb} outside its tensors")
            return access(builder, *args, **kwargs)

        return mock.patch.object(InterpreterBuilder, method, check_and_access)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(GridExecutor, "__call__", note_arguments))
        stack.enter_context(checked("create_masked_load", "reads", 0, 1))
        stack.enter_context(checked("create_masked_store", "writes", 0, 2))
        stack.enter_context(checked("create_atomic_rmw", "writes", 1, 3))
        yield


def interpreting_few_programs() -> AbstractContextManager[object]:
    """Cases are sized by their rows, but an op may launch a program for each column."""
    set_grid = InterpreterBuilder.set_grid_dim

    def check_and_set(builder: Any, *grid: int) -> None:
        if math.prod(grid) > MOST_PROGRAMS_INTERPRETED:
            raise NotImplementedError(f"A launch of over {MOST_PROGRAMS_INTERPRETED:,} programs is {NOT_INTERPRETED}")
        set_grid(builder, *grid)

    return mock.patch.object(InterpreterBuilder, "set_grid_dim", check_and_set)


def on_32_bit_product(least: int, note: Callable[[], object]) -> AbstractContextManager[object]:
    multiply = InterpreterBuilder.create_mul

    def note_and_multiply(builder: Any, left: Any, right: Any) -> Any:
        product = multiply(builder, left, right)
        if product.data.dtype == np.int32 and product.data.max() >= least:
            note()
        return product

    return mock.patch.object(InterpreterBuilder, "create_mul", note_and_multiply)


def _within(pointers: Any, spans: list[tuple[int, int]]) -> bool:
    low, high = int(pointers.min()), int(pointers.max())
    return any(start <= low and high < end for start, end in spans) or bool(
        np.any([(start <= pointers) & (pointers < end) for start, end in spans], axis=0).all()
    )
