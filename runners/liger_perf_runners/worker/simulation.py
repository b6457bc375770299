"""Makes a machine with no GPU look enough like one that a kernel file takes the GPU's branches."""

import ast
import dataclasses
import functools
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

from liger_perf_runners.worker.autotuning import use_first_configs
from liger_perf_workflows.experiments import INTERPRETED_MULTIPROCESSORS
from liger_perf_workflows.machine import Machine


def interpreting() -> bool:
    return bool(triton.knobs.runtime.interpret)


def simulate(machine: Machine, interpreted: bool) -> None:
    if interpreted:
        _start_interpreting()
        _repair_interpreter()
    properties = SimpleNamespace(
        name=machine.gpu,
        major=machine.capability[0],
        minor=machine.capability[1],
        multi_processor_count=INTERPRETED_MULTIPROCESSORS if interpreted else machine.multiprocessors,
        total_memory=80 * 2**30,
    )
    cuda: Any = torch.cuda
    cuda.get_device_properties = lambda device=None: properties
    cuda.get_device_capability = lambda device=None: machine.capability
    # Some tests ask the current device, whatever it is, for its memory.
    vars(torch.cpu)["get_device_properties"] = cuda.get_device_properties
    use_first_configs()


def simulate_arch(liger_utilities: Any) -> None:
    """Lets the checkout's own table name the simulated GPU."""
    if hasattr(liger_utilities, "infer_device_arch"):
        real, liger_utilities.infer_device = liger_utilities.infer_device, lambda: "cuda"
        arch = liger_utilities.infer_device_arch()
        liger_utilities.infer_device = real
        liger_utilities.infer_device_arch = lambda device_id=0: arch


class CpuAsCuda(ast.NodeTransformer):
    """Reads `device == "cuda"` as `== "cpu"`: a tensor's device can't be faked."""

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(comparators=[ast.Constant(value="cuda") as name]):
                name.value = "cpu"
        return self.generic_visit(node)


def _start_interpreting() -> None:
    """`triton.jit` reads the setting as it decorates, which for Triton's own library was before this process forked."""
    triton.knobs.runtime.interpret = True
    interpreted = functools.cache(interpreter.InterpretedFunction)
    for module in [module for name, module in sys.modules.items() if name.startswith(tl.__name__)]:
        for name, value in list(vars(module).items()):
            if isinstance(value, triton.JITFunction):
                setattr(module, name, interpreted(value.fn))
    for name, value in list(vars(tl.tensor).items()):
        if isinstance(value, triton.JITFunction):
            setattr(tl.tensor, name, functools.partialmethod(interpreted(value.fn)))
    # Judge and contender share the cores, and on small tensors a pool of threads only spins.
    torch.set_num_threads(1)


def _repair_interpreter() -> None:
    # The interpreter has no libdevice. The lambdas look `tl` up late, when it is patched for interpreting.
    libdevice.rsqrt = lambda x: tl.rsqrt(x)
    libdevice.tanh = lambda x: _through_numpy(np.tanh, x)
    # Its check for overflow slows every integer operation, and outside debug mode reports nothing.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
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


def _through_numpy(function: Any, value: Any) -> Any:
    return tl.tensor(interpreter.TensorHandle(function(value.handle.data), value.handle.dtype), value.type)
