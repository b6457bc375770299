"""y = x * w, with one weight for each column."""

import torch
import triton
import triton.language as tl


@triton.jit
def _gain_forward(x, w, y, n_cols, BLOCK_SIZE: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * n_cols
    for start in range(0, n_cols, BLOCK_SIZE):
        cols = start + tl.arange(0, BLOCK_SIZE)
        mask = cols < n_cols
        values = tl.load(x + row + cols, mask=mask).to(tl.float32)
        tl.store(y + row + cols, values * tl.load(w + cols, mask=mask), mask=mask)


@triton.jit
def _gain_backward(dy, x, w, dx, partial_dw, n_rows, n_cols, BLOCK_SIZE: tl.constexpr):
    cols = tl.arange(0, BLOCK_SIZE)
    mask = cols < n_cols
    weight = tl.load(w + cols, mask=mask, other=0).to(tl.float32)
    total = tl.zeros([BLOCK_SIZE], tl.float32)
    for row in range(tl.program_id(0), n_rows, tl.num_programs(0)):
        upstream = tl.load(dy + row * n_cols + cols, mask=mask, other=0).to(tl.float32)
        total += upstream * tl.load(x + row * n_cols + cols, mask=mask, other=0)
        tl.store(dx + row * n_cols + cols, upstream * weight, mask=mask)
    tl.store(partial_dw + tl.program_id(0) * n_cols + cols, total, mask=mask)


class GainFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        n_rows, n_cols = x.shape
        y = torch.empty_like(x)
        BLOCK_SIZE = min(512, triton.next_power_of_2(n_cols))
        _gain_forward[(n_rows,)](x, w, y, n_cols, BLOCK_SIZE=BLOCK_SIZE)
        ctx.save_for_backward(x, w)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, w = ctx.saved_tensors
        dy = dy.contiguous()
        n_rows, n_cols = x.shape
        num_warps = 4
        programs = 1
        if x.device.type == "cuda":
            programs = torch.cuda.get_device_properties(x.device).multi_processor_count

        # Each program sums its own rows.
        partial_dw = torch.empty(programs, n_cols, dtype=torch.float32, device=x.device)
        dx = torch.empty_like(x)
        BLOCK_SIZE = triton.next_power_of_2(n_cols)
        _gain_backward[(programs,)](dy, x, w, dx, partial_dw, n_rows, n_cols, BLOCK_SIZE, num_warps=num_warps)
        return dx, partial_dw.sum(0).to(w.dtype)
