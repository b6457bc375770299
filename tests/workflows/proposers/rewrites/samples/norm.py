"""A few programs walk all the rows, with a sum over each row and an accumulator across them."""

import torch
import triton
import triton.language as tl


@triton.jit
def project(g_ptr, x_ptr, w_ptr, out_ptr, pitch, acc_ptr, count, length, share, LANES: tl.constexpr):
    me = tl.program_id(0).to(tl.int64)
    lanes = tl.arange(0, LANES)
    inside = lanes < length
    weight = tl.load(w_ptr + lanes, mask=inside, other=0.0)
    running = tl.zeros((LANES,), tl.float32)
    for line in range(me * share, min((me + 1) * share, count)):
        g = tl.load(g_ptr + line * length + lanes, mask=inside, other=0.0)
        x = tl.load(x_ptr + line * length + lanes, mask=inside, other=0.0)
        scaled = g * weight
        result = 0.5 * scaled
        result -= 0.25 * (tl.sum(scaled * x, axis=0) / length * x)
        # The weight's gradient.
        running += g * x
        tl.store(out_ptr + line * pitch + lanes, result, mask=inside)
    tl.store(acc_ptr + me * length + lanes, running, mask=inside)


def backward(g, x, w):
    count, length = g.shape
    programs = 3
    block = triton.next_power_of_2(length)
    warps = 16
    partial = torch.empty(programs, length)
    out = torch.zeros_like(g)
    grid = (programs,)
    project[grid](
        g,
        x,
        w,
        out,
        out.stride(0),
        partial,
        count,
        length,
        triton.cdiv(count, programs),
        LANES=block,
        num_warps=warps,  # for wide rows
    )
    return [out, partial.sum(0)]


def run(rows, width):
    return backward(torch.randn(rows, width), torch.randn(rows, width) + 1, torch.randn(width))
