"""Steps in at Triton's launches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
import triton
from triton.compiler import CompiledKernel
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from liger_perf_runners.child.toolchain.interpreter import interpreting

# Gets the kernel, its grid and its arguments; returns whether the launch should go ahead.
Watcher = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], bool]


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    kind = InterpretedFunction if interpreting() else JITFunction
    launch = kind.run

    def watched(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        return (
            launch(kernel, *args, grid=grid, warmup=warmup, **kwargs) if watcher(kernel, grid, args, kwargs) else None
        )

    # Backward runs on this thread too, so that the watcher sees its callers.
    with mock.patch.object(kind, "run", watched), torch.autograd.set_multithreading_enabled(False):
        yield


def skipping_launches() -> Any:
    return watching(lambda *_: False)


def constants_of(kernel: Any) -> list[str]:
    return [each.name for each in kernel.params if each.is_constexpr]


def function_of(kernel: Any) -> Any:
    """The Python function that it was made from."""
    return kernel.fn


def compiled_kernels_of(call: Callable[[], object]) -> list[Any]:
    launched, describe = [], CompiledKernel.launch_metadata

    # Triton calls this for each launch.
    def note(kernel: Any, *args: Any) -> Any:
        launched.append(kernel)
        return describe(kernel, *args)

    with mock.patch.object(CompiledKernel, "launch_metadata", note):
        call()
    return list(dict.fromkeys(launched))


def load_copy(kernel: Any) -> int:
    """The handle of a compiled kernel's code at a new address."""
    driver = triton.runtime.driver.active
    loaded = driver.utils.load_binary(kernel.name, kernel.kernel, kernel.metadata.shared, driver.get_current_device())
    return int(loaded[1])


def run_from(kernel: Any, copy: int) -> None:
    kernel.function = copy
