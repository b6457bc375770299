"""The Triton backend of `loss.py`, for the tests that put it behind a dispatcher."""

import torch
from liger_kernel.backends import register_op
from liger_kernel.ops.sample import distance


@register_op("distance", impl_name="triton", modes=("default",))
def with_triton(work, skip, *, mode=None):
    """Overwrites `work` with the gradient, and returns every term."""
    if mode not in (None, "default"):
        raise ValueError(f"only mode='default'; got {mode}")
    rows, width = work.shape
    terms = torch.zeros((rows, width), dtype=torch.float32)
    distance[(rows,)](work, work.stride(0), terms, terms.stride(0), work, work.stride(0), skip, width, STEP=256)
    return terms, work
