"""The condition that holds on one kind of GPU, and what a module needs in order to ask it."""

import libcst as cst

from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.source.insertions import defining, importing

ARCH_FUNCTION = "infer_device_arch"
# For a release that has no such function.
CAPABILITY_FUNCTION = "_nvidia_capability"
_CAPABILITY_CODE = f'''
@lru_cache
def {CAPABILITY_FUNCTION}(device):
    """None for another vendor's device. It is cached, since asking would add microseconds to each call."""
    is_nvidia = device.type == "cuda" and torch.version.hip is None
    return torch.cuda.get_device_capability(device) if is_nvidia else None
'''


def gpu_condition(machine: Machine, tensor: str | None) -> str | None:
    """Holds only on the kind of GPU that was measured. None where the code has no way to ask."""
    if machine.liger_arch:
        return f'{ARCH_FUNCTION}() == "{machine.liger_arch}"'
    return tensor and f"{CAPABILITY_FUNCTION}({tensor}.device) == {machine.capability}"


def with_gpu_check(module: cst.Module) -> cst.Module:
    """With what such a condition calls, if the module has one."""
    if f"{ARCH_FUNCTION}()" in module.code:
        module = importing(module, "liger_kernel.utils", ARCH_FUNCTION)
    if f"{CAPABILITY_FUNCTION}(" in module.code:
        module = importing(defining(module, _CAPABILITY_CODE), "functools", "lru_cache")
    return module
