"""PyTorch keeps the GPU memory that it frees until it runs short itself, which starves the other process."""

from contextlib import suppress

import torch

# Allocating this much again for each case takes longer than a small case does.
_WORTH_KEEPING_BYTES = 2**32


def give_memory_back(entirely: bool) -> None:
    # The last case may have broken the GPU, which is reported elsewhere.
    with suppress(RuntimeError):
        if entirely or torch.cuda.memory_reserved() > _WORTH_KEEPING_BYTES:
            torch.cuda.empty_cache()
