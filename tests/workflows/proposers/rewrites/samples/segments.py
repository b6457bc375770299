"""Each row has four segments with a gain of their own, and all rows add to one total."""

import torch
import triton
import triton.language as tl


@triton.jit
def _amplify(x_ptr, gains, y_ptr, total_ptr, length, parts, STEP: tl.constexpr, narrow: tl.constexpr):
    line = tl.program_id(0) * length
    each = length // parts
    for first in range(0, length, STEP):
        lanes = first + tl.arange(0, STEP)
        inside = lanes < length
        x = tl.load(x_ptr + line + lanes, mask=inside, other=0.0)
        # Which gain applies.
        part = lanes // each
        gain = tl.load(gains + part, mask=inside, other=0.0)
        tl.store(y_ptr + line + lanes, x * gain, mask=inside)
        tl.atomic_add(total_ptr, tl.sum(x).to(narrow))


def forward(x, gains):
    rows, width = x.shape
    y = torch.empty_like(x)
    total = torch.zeros(1, dtype=gains.dtype)
    narrow = tl.float32 if gains.dtype == torch.float32 else tl.float16
    step = triton.next_power_of_2(width)
    _amplify[(rows,)](x, gains, y, total, width, len(gains), STEP=step, narrow=narrow)
    return [y, total]


def run(rows, width):
    assert width % 4 == 0, "a column past the last segment would read outside the gains"
    return forward(torch.rand(rows, width), torch.randn(4))
