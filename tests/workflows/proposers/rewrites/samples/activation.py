"""An element-wise op whose block spans the row."""

import torch
import triton
import triton.language as tl


@triton.jit
def damp(value):
    return value * tl.exp(-value * value)


@triton.jit
def bump(src, dst, pitch, length, LANES: tl.constexpr):
    line = tl.program_id(0).to(tl.int64)
    lanes = tl.arange(0, LANES)  # one for each column
    inside = lanes < length
    value = tl.load(src + line * pitch + lanes, mask=inside, other=0.0)
    # A bell around 1.
    tl.store(dst + line * pitch + lanes, damp(value) + tl.exp(1 - value), mask=inside)


def run(rows, width):
    x = torch.randn(rows, width)
    y = torch.empty_like(x)
    lanes = triton.next_power_of_2(width)
    bump[(rows,)](x, y, x.stride(0), width, LANES=lanes)
    return [x, y]
