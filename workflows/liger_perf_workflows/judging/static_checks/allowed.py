"""The modules, functions and built-ins that a variant may start to use."""

import re

_TORCH = """
    Size Tensor abs add addmm amax amin arange argmax argsort baddbmm bfloat16 bincount bmm bool cat clamp cumsum device
    div dtype einsum empty empty_like empty_strided equal exp finfo float float16 float32 float64 full full_like gather
    half iinfo index_select int int16 int32 int64 int8 is_floating_point is_grad_enabled is_tensor log long matmul max
    maximum mean min minimum mm mul no_grad ones ones_like promote_types result_type rsqrt sort sqrt stack sub sum
    tensor uint8 where zeros zeros_like
    autograd.Function autograd.function.once_differentiable compiler.is_compiling version.cuda version.hip
    cuda.current_device cuda.device cuda.get_device_capability cuda.get_device_name cuda.get_device_properties
    cuda.is_available xpu.get_device_properties
"""
_OTHERS = """
    triton.Config triton.autotune triton.cdiv triton.heuristics triton.jit triton.next_power_of_2
    functools.cache functools.lru_cache functools.partial functools.reduce functools.wraps
    dataclasses.dataclass contextlib.nullcontext __future__.annotations
    operator.add operator.eq operator.ge operator.gt operator.le operator.lt operator.mul
"""
EXACT = {*(f"torch.{name}" for name in _TORCH.split()), *_OTHERS.split()}
_FAMILIES = re.compile(
    r"(math|triton\.language(\.math|\.extra(\.cuda)?\.libdevice)?|liger_kernel\.(utils|backends|ops\.\w+))\.\w+"
    r"|typing\.[A-Z]\w+"
)
_MODULES = re.compile(
    r"torch|math|typing|functools|operator|dataclasses|triton(\.language(\.math|\.extra(\.cuda)?(\.libdevice)?)?)?"
)
_BUILTINS = """
    abs all any bool classmethod dict divmod enumerate filter float frozenset hasattr int isinstance iter len list map
    max min next pow property range reversed round set slice sorted staticmethod str sum super tuple zip
"""
BUILTINS = set(_BUILTINS.split())
# Ways from a tensor, a function or a harmless module to files, frames, other streams or later calls.
FORBIDDEN_ATTRIBUTES = re.compile(
    r"_.*|(f|gi|tb|co|cr)_(back|frame|globals|locals|builtins|code)|os|sys|builtins|importlib|subprocess|ctypes"
    r"|numpy|tofile|as_subclass|record_stream|register_\w*hook|set_|(untyped_)?storage|share_memory_"
)


def is_allowed(dotted: str) -> bool:
    """Attributes of an allowed thing are allowed too: `torch.autograd.Function.apply`."""
    parts = dotted.split(".")
    prefixes = (".".join(parts[:length]) for length in range(2, len(parts) + 1))
    return any(prefix in EXACT or _FAMILIES.fullmatch(prefix) for prefix in prefixes)


def may_import(dotted: str) -> bool:
    return bool(_MODULES.fullmatch(dotted)) or is_allowed(dotted)
