"""Triton's interpreter, switched on in a process that has already imported Triton, and fit to run Liger."""

import ast
import ctypes
import dataclasses
import functools
import inspect
import operator
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from scipy import special
from triton.language.extra import libdevice
from triton.runtime import interpreter

from liger_perf_runners.child.toolchain.failures import NOT_INTERPRETED

# Not the `fast_` ones: their errors are the GPU's own.
_IN_NUMPY = "tanh sin cos tan sinh cosh exp exp2 expm1 log log2 log10 log1p sqrt floor ceil rint"
_LIBRARY = {
    **{name: getattr(np, name) for name in _IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("tan", "sin", "cos", "sinh", "tanh")},
    **{"erf": special.erf, "erfc": special.erfc, "pow": np.power, "nearbyint": np.rint},
}
_FEW_POINTERS = 256
_ADDRESS_SPACE = 2**47


def interpreting() -> bool:
    return bool(triton.knobs.runtime.interpret)


def start_interpreting() -> None:
    triton.knobs.runtime.interpret = True
    _interpret_library()
    _repair()
    _type_loop_variables()
    _speed_up()
    _access_memory_through_numpy()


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
    operate, convert, patch_tensor = builder.binary_op, interpreter._implicit_cvt, interpreter._patch_lang_tensor

    def operate_with_true_types(*operands: Any) -> Any:
        # It gives a comparison the type of what was compared, so a broadcast one turns into floats.
        result = operate(*operands)
        return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == np.bool_ else result

    def convert_floats_too(argument: Any) -> Any:
        if isinstance(argument, float):
            return tl.tensor(interpreter.TensorHandle(np.array([argument], dtype=np.float32), tl.float32), tl.float32)
        return convert(argument)

    def patch_with_a_true_index(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)
        # Its scalars are arrays of one element, which NumPy 2.4 no longer takes for integers.
        scope.set_attr(tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))

    builder.binary_op, interpreter._implicit_cvt = operate_with_true_types, convert_floats_too
    interpreter._patch_lang_tensor = patch_with_a_true_index


def _type_loop_variables() -> None:
    """On a GPU a loop's variable is a tensor of its bounds' type. The interpreter makes it a Python integer."""

    def visit_loop(transformer: Any, loop: ast.For) -> Any:
        if isinstance(loop.iter, ast.Call) and ast.unparse(loop.iter.func) in ("range", "tl.range"):
            loop.iter.func = ast.Name(_typed_range.__name__, ast.Load())
        return transformer.generic_visit(loop)

    # The interpreter lends its own globals to every kernel.
    setattr(interpreter, _typed_range.__name__, _typed_range)
    interpreter.ASTTransformer.visit_For = visit_loop


def _typed_range(*bounds: Any, step: Any = None, **_: Any) -> Iterator[Any]:
    bounds = (*bounds, step) if step is not None else bounds
    is_wide = any(isinstance(each, tl.tensor) and each.dtype == tl.int64 for each in bounds)
    numpy_type, triton_type = (np.int64, tl.int64) if is_wide else (np.int32, tl.int32)
    for value in range(*bounds):
        yield tl.tensor(interpreter.TensorHandle(np.array([value], dtype=numpy_type), triton_type), triton_type)


def _through_numpy(name: str, *operands: Any) -> Any:
    if name not in _LIBRARY:
        raise NotImplementedError(f"libdevice.{name} {NOT_INTERPRETED}")
    like = functools.reduce(operator.add, operands)
    data = _LIBRARY[name](*(each.handle.data if isinstance(each, tl.tensor) else each for each in operands))
    return tl.tensor(interpreter.TensorHandle(data.astype(like.handle.data.dtype), like.handle.dtype), like.type)


def _speed_up() -> None:
    # Both processes of a verification share the cores, and on small tensors a pool of threads only spins.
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


def _access_memory_through_numpy() -> None:
    """The interpreter's own loads and stores take ten times as long for each element."""
    native = interpreter._interpreter

    def is_plain(pointers: Any, mask: Any) -> bool:
        return bool(pointers.size >= _FEW_POINTERS and mask.shape == pointers.shape and mask.any())

    def memory_at(pointers: Any, dtype: Any) -> tuple[Any, Any]:
        low, size = int(pointers.min()), np.dtype(dtype).itemsize
        span: Any = (ctypes.c_char * _ADDRESS_SPACE).from_address(low)
        return np.frombuffer(span, dtype), (pointers.view(np.int64) - low) >> (size.bit_length() - 1)

    def load(pointers: Any, mask: Any, other: Any, dtype: Any) -> Any:
        if not is_plain(pointers, mask := np.asarray(mask)):
            return native.load(pointers, mask, other, dtype)
        mask, loaded = mask.astype(bool), np.array(np.broadcast_to(other, pointers.shape), dtype)
        memory, offsets = memory_at(pointers[mask], dtype)
        loaded[mask] = memory[offsets]
        return loaded

    def store(pointers: Any, values: Any, mask: Any) -> None:
        if not is_plain(pointers, mask := np.asarray(mask)) or values.shape != pointers.shape:
            native.store(pointers, values, mask)
            return
        memory, offsets = memory_at(pointers[mask := mask.astype(bool)], values.dtype)
        memory[offsets] = values[mask]

    interpreter._interpreter = SimpleNamespace(**vars(native) | {"load": load, "store": store})
