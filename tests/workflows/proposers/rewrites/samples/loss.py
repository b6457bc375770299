"""A loss that computes its gradient in forward, with PyTorch's passes all around it."""

import torch
import triton
import triton.language as tl


@triton.jit
def distance(src, src_pitch, terms, terms_pitch, slope, slope_pitch, skip, length, STEP: tl.constexpr):
    line = tl.program_id(0).to(tl.int64)
    src += line * src_pitch
    terms += line * terms_pitch
    slope += line * slope_pitch
    if tl.load(skip + line):
        for first in range(0, length, STEP):
            lanes = first + tl.arange(0, STEP)
            tl.store(slope + lanes, 0.0, mask=lanes < length)
        return

    # Lanes past the end are 1 away too.
    for first in range(0, length, STEP):
        lanes = first + tl.arange(0, STEP)
        inside = lanes < length
        gap = tl.load(src + lanes, mask=inside, other=0.0) - 1
        tl.store(terms + lanes, gap * gap, mask=inside)
        tl.store(slope + lanes, 2 * gap, mask=inside)


def measure(x, skip):
    rows, width = x.shape
    terms = torch.zeros((rows, width), dtype=torch.float32)
    work = x.clone()
    distance[(rows,)](work, work.stride(0), terms, terms.stride(0), work, work.stride(0), skip, width, STEP=256)
    return terms.sum(), work


class Distance(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, skip):
        loss, slope = measure(x, skip)
        ctx.save_for_backward(slope)
        return loss

    @staticmethod
    def backward(ctx, upstream):
        (slope,) = ctx.saved_tensors
        return scaled(slope, upstream), None


def scaled(gradient, factor):
    if torch.equal(factor, torch.tensor(1.0)):
        return gradient
    return gradient * factor


def run(rows, width):
    x = torch.randn(rows, width, requires_grad=True)
    loss = Distance.apply(x, (torch.arange(rows) == 1).int())
    # The first pass keeps the graph for the second.
    gradients = [torch.autograd.grad(loss, x, torch.tensor(0.3), retain_graph=keep)[0] for keep in (True, False)]
    return [x, loss, *gradients]
