"""Whether a kernel beats Inductor in one place of a graph, where Inductor would also fuse with the neighbours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import torch
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from liger_perf_backend.matching import Match
from liger_perf_backend.regions import (
    FLATTENINGS,
    PRODUCT,
    Region,
    bytes_of,
    is_contiguous,
    is_pointwise,
    name_of,
    shape_of,
    value_of,
)
from liger_perf_backend.registry import ROWS, Cost, Measurement

# Smaller differences are within what an op timed alone can say of a step.
_LEAST_GAIN, _LEAST_SAVING = 0.03, 0.1
# For the goal of memory: the share of an op's time that saving all of its memory would be worth.
_WORTH_OF_MEMORY = 0.5
_VIEWS = (*FLATTENINGS, "unflatten", "transpose", "permute", "getitem", "unsqueeze", "squeeze", "chunk", "split")


class Goal(StrEnum):
    SPEED = "speed"
    MEMORY = "memory"


@dataclass(frozen=True)
class Decision:
    match: Match
    reason: str
    # None to leave it to Inductor.
    measurement: Measurement | None = None
    # Lower is better.
    rank: float = math.inf
    is_unmeasured: bool = False


def toolchain() -> str:
    import triton

    return f"torch {torch.__version__}, Triton {triton.__version__}"


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def decide(match: Match, region: Region, measurements: Sequence[Measurement], goal: Goal) -> Decision:
    if misfit := _misfit(match, region):
        return Decision(match, misfit)
    here = (match.entry.digest, device_name(value_of(region.root).device), toolchain())
    alike = [
        each
        for each in measurements
        if (each.entry, each.device, each.toolchain) == here and each.shape.is_like(match.shape)
    ]
    found = min(alike, key=lambda each: abs(each.shape.sizes[ROWS] - match.shape.sizes[ROWS]), default=None)
    if faulty := next((each for each in alike if each.fault), None):
        return Decision(match, f"it failed its check at {faulty.shape.label}")
    if found is None or found.kernel is None or found.inductor is None:
        reason = f"it has no timing of such a call on {here[1]} with {here[2]}"
        return Decision(match, reason, is_unmeasured=True)
    if found.layout.made[0][1] != match.output_dtype:
        return Decision(match, f"it gives {found.layout.made[0][1]}, and the model wants {match.output_dtype}")
    is_a_loss = match.entry.integers or (len(found.layout.made[0][0]) < 2 and found.layout.made[1:])
    if is_a_loss and "float16" in match.shape.dtypes:
        return Decision(match, "it works on a loss's gradients before the loss is scaled, and float16 would lose them")
    us_per_byte = found.shape.sizes[ROWS] / match.shape.sizes[ROWS] / found.bytes_per_us
    lost_us = _unfused_bytes(region) * us_per_byte
    busy_us = sum(map(_bytes_of_its_product, region.leaves)) * us_per_byte
    time = _time(found.kernel, found.inductor, lost_us, busy_us)
    memory = found.kernel.peak_bytes / found.inductor.peak_bytes
    figures = (
        f"{found.kernel.gpu_us:.0f} µs, and {lost_us:.0f} µs of lost fusion, "
        f"against Inductor's {found.inductor.gpu_us:.0f} µs; "
        f"{found.kernel.host_us:.0f} µs on the host against {found.inductor.host_us:.0f} µs; {memory:.0%} of its memory"
    )
    is_faster = time <= 1 - _LEAST_GAIN
    if goal is Goal.MEMORY:
        saving = 1 - memory
        wins = (is_faster and memory <= 1) or (saving >= _LEAST_SAVING and time <= 1 + _WORTH_OF_MEMORY * saving)
        return Decision(match, figures, found if wins else None, memory)
    return Decision(match, figures, found if is_faster else None, time)


def _misfit(match: Match, region: Region) -> str:
    """What a match can't tell, since it also holds for regions with other strides and other dynamic sizes."""
    if not value_of(region.root).requires_grad:
        return "nothing needs its gradient, and it is timed and run with one"
    if not is_contiguous(region.root):
        return "its result is contiguous, and the model's has other strides"
    for place, axes in zip(match.leaves, match.entry.tensors.values(), strict=True):
        sizes = zip(reversed(axes), reversed(value_of(region.leaves[place]).shape), strict=False)
        if not all(axis == ROWS or is_concrete_int(size) for axis, size in sizes):
            return "a width is dynamic, and it was matched and measured at one width"
    # With `dynamic=True` every number is dynamic, whether it has changed or not.
    if any(isinstance(each, list) for each in match.numbers) and torch.compiler.config.assume_static_by_default:
        return "one of its numbers changes, and each value would take a compile"
    return ""


def _time(kernel: Cost, inductor: Cost, lost_us: float, busy_us: float) -> float:
    """As a share of Inductor's. Host time beyond Inductor's counts where it would keep the GPU waiting."""
    return max(kernel.gpu_us + lost_us, kernel.host_us - inductor.host_us - busy_us) / inductor.gpu_us


def _bytes_of_its_product(node: torch.fx.Node) -> int:
    """The least that the GPU is busy with, forward and backward, where a product makes the tensor."""
    if name_of(node) in _VIEWS and len(node.all_input_nodes[0].users) == 1:
        return _bytes_of_its_product(node.all_input_nodes[0])
    return 3 * (bytes_of(node) + bytes_of(node.all_input_nodes[0])) if name_of(node) == PRODUCT else 0


def _unfused_bytes(region: Region) -> int:
    """What forward and backward then move besides, since the op's inputs and result have to pass through memory."""
    large = [
        each
        for each in region.leaves
        if value_of(each).is_floating_point() and len(shape_of(each)) > 1 and each.op != "placeholder"
    ]
    # The kernel gets a copy of a strided input.
    passes = sum(2 * bytes_of(each) for each in region.leaves if not is_contiguous(each))
    for leaf in large:
        has_other_users = not set(region.nodes).issuperset(leaf.users)
        # With other users it is written anyway, but its gradients are then added in a pass of their own.
        passes += bytes_of(leaf) * ((is_pointwise(leaf) + 2) if has_other_users else 4 * is_pointwise(leaf))
    # So are the gradients of a result that has several users.
    return passes + bytes_of(region.root) * max(4 * _feeds_arithmetic(region.root), 2 * (len(region.root.users) > 1))


def _feeds_arithmetic(node: torch.fx.Node) -> bool:
    return any(is_pointwise(each) or (name_of(each) in _VIEWS and _feeds_arithmetic(each)) for each in node.users)
