"""Keeps rounding from sending a token to another expert, which would change a tiny model's gradients wholly."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch


@contextmanager
def fixed_routes() -> Iterator[None]:
    """`topk` then picks by seeded numbers, and still gives the real values there. It never prefers a masked one."""
    real = torch.topk

    def topk(input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
        drawn = torch.rand(input.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(input.device)
        indices = real(drawn - (input.abs() >= torch.finfo(torch.float16).max).float(), k, dim).indices
        return torch.return_types.topk((input.gather(dim, indices), indices))

    # A function mode would be off where checkpointing runs a layer again.
    with mock.patch.object(torch, "topk", topk), mock.patch.object(torch.Tensor, "topk", topk):
        yield
