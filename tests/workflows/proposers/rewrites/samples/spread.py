"""Each row's sums are built tile by tile, and PyTorch scales the element-wise result afterwards."""

import torch
import triton
import triton.language as tl


@triton.jit
def spread(src, dst, means, length, STEP: tl.constexpr):
    line = tl.program_id(0).to(tl.int64)
    above = 0.0
    squares = tl.zeros((), tl.float32)

    # Lanes past the end add nothing.
    for first in range(0, length, STEP):
        lanes = first + tl.arange(0, STEP)
        x = tl.load(src + line * length + lanes, mask=lanes < length, other=0.0)
        above += tl.sum(tl.maximum(x, 0.0))
        squares = squares + tl.sum(x * x, axis=0)  # about zero
        tl.store(dst + line * length + lanes, 2 * x - 1, mask=lanes < length)
    tl.store(means + line, (above + squares) / length)


def measure(x, how):
    rows, width = x.shape
    slope = torch.empty_like(x)
    means = torch.empty(rows)
    spread[(rows,)](x, slope, means, width, STEP=256)
    if how == "rows":
        return [means, slope / rows]
    if how == "all":
        # Each element counts.
        slope = slope / (rows * width)
    return [means, slope]


def run(rows, width):
    x = torch.randn(rows, width)
    return [each for how in ("rows", "all", "none") for each in measure(x, how)]
