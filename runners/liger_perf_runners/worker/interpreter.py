"""Triton's interpreter, switched on in a process that has already imported Triton, and fit to run Liger."""

import dataclasses
import functools
import inspect
import sys
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

from liger_perf_workflows.experiments import NOT_INTERPRETED

# Not the `fast_` ones: their errors are the GPU's own.
_ALSO_IN_NUMPY = ("tanh", "sin", "cos", "exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "floor", "ceil")


def interpreting() -> bool:
    return bool(triton.knobs.runtime.interpret)


def start_interpreting() -> None:
    triton.knobs.runtime.interpret = True
    _interpret_library()
    _repair()
    _speed_up()


def _interpret_library() -> None:
    """`triton.jit` reads the setting as it decorates, which for Triton's own library was before this process forked."""
    interpreted = functools.cache(interpreter.InterpretedFunction)
    for module in [module for name, module in sys.modules.items() if name.startswith(tl.__name__)]:
        for name, value in list(vars(module).items()):
            if isinstance(value, triton.JITFunction):
                setattr(module, name, interpreted(value.fn))
    for name, value in list(vars(tl.tensor).items()):
        if isinstance(value, triton.JITFunction):
            setattr(tl.tensor, name, functools.partialmethod(interpreted(value.fn)))


def _repair() -> None:
    # The interpreter has no libdevice, and its stubs return None.
    for name, _ in inspect.getmembers(libdevice, inspect.isfunction):
        setattr(libdevice, name, functools.partial(_through_numpy, name))
    # The lambda looks `tl` up late, when it is patched for interpreting.
    libdevice.rsqrt = lambda x: tl.rsqrt(x)
    builder = interpreter.interpreter_builder
    operate, convert = builder.binary_op, interpreter._implicit_cvt

    def operate_with_true_types(*operands: Any) -> Any:
        # It gives a comparison the type of what was compared, so a broadcast one turns into floats.
        result = operate(*operands)
        return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == np.bool_ else result

    def convert_floats_too(argument: Any) -> Any:
        if isinstance(argument, float):
            return tl.tensor(interpreter.TensorHandle(np.array([argument], dtype=np.float32), tl.float32), tl.float32)
        return convert(argument)

    builder.binary_op, interpreter._implicit_cvt = operate_with_true_types, convert_floats_too


def _through_numpy(name: str, value: Any, *_: Any) -> Any:
    if name not in _ALSO_IN_NUMPY:
        raise NotImplementedError(f"libdevice.{name} {NOT_INTERPRETED}")
    return tl.tensor(interpreter.TensorHandle(getattr(np, name)(value.handle.data), value.handle.dtype), value.type)


def _speed_up() -> None:
    # Judge and contender share the cores, and on small tensors a pool of threads only spins.
    torch.set_num_threads(1)
    # Its check for overflow slows every integer operation, and outside debug mode reports nothing.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    # Each call of a function such as `tl.sum` would search the whole language again for what the launch has patched.
    patch_language = interpreter._patch_lang = functools.cache(interpreter._patch_lang)
    launch = interpreter.GridExecutor.__call__
    numpy_dtype, known = interpreter._get_np_dtype, dict[str, Any]()

    def launch_and_patch_anew(*args: Any, **kwargs: Any) -> Any:
        patch_language.cache_clear()
        return launch(*args, **kwargs)

    def known_numpy_dtype(dtype: Any) -> Any:
        if (name := dtype.scalar.name) not in known:
            known[name] = numpy_dtype(dtype)
        return known[name]

    interpreter.GridExecutor.__call__, interpreter._get_np_dtype = launch_and_patch_anew, known_numpy_dtype
