"""Inputs for the reference, which is the original on changed inputs: Liger has no fp64 path."""

from typing import Any

import torch

from liger_perf_runners.child.verification.playing.session import Change

_HALF = (torch.bfloat16, torch.float16)
_SAME_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def for_reference(raised: bool, seed: int = 0) -> Change:
    """16-bit inputs are raised to fp32. Those that can't be are moved, which shows what rounding alone can do."""
    return in_precision(torch.float32) if raised else nudged(seed)


def in_precision(dtype: torch.dtype) -> Change:
    narrower = _HALF if dtype is torch.float32 else (*_HALF, torch.float32)

    def raise_to(value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return dtype if value in narrower else value
        return value.to(dtype) if torch.is_tensor(value) and value.dtype in narrower else value

    return raise_to


def nudged(seed: int) -> Change:
    """Moves each value up or down by one unit in its last place."""

    def nudge(value: Any) -> Any:
        if not torch.is_tensor(value) or not value.is_floating_point():
            return value
        generator = torch.Generator(value.device).manual_seed(seed)
        bits = value.view(_SAME_SIZE[value.element_size()])
        step = torch.randint(0, 2, value.shape, device=value.device, generator=generator, dtype=bits.dtype) * 2 - 1
        return value.clone().copy_((bits + step).view(value.dtype).where((value != 0) & value.isfinite(), value))

    return nudge
