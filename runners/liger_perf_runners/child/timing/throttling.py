"""Asks the driver whether the GPU is holding its clocks down. It only ever reads."""

import functools
from contextlib import suppress
from typing import Any

import torch

# NVML's bits, less those for an idle GPU and for clocks that an operator has set.
_REASONS = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


def throttle_reasons() -> set[str]:
    # Not every driver or container answers.
    with suppress(Exception):
        nvml, gpu = _gpu()
        return reasons_in(nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu))
    return set()


def reasons_in(bits: int) -> set[str]:
    return {reason for bit, reason in _REASONS.items() if bits & bit}


@functools.cache
def _gpu() -> tuple[Any, Any]:
    import pynvml

    pynvml.nvmlInit()
    return pynvml, pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
