"""Rotates each pair of neighbours in a head by the angle of its position."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, cos, sin):
        """`x` is (batch, heads, positions, head size). The others are (batch, positions, head size)."""
        rotated = torch.stack([-x[..., 1::2], x[..., ::2]], dim=-1).flatten(-2)
        return x * cos.unsqueeze(1) + rotated * sin.unsqueeze(1)


def get_inputs():
    return [torch.randn(4, 32, 2048, 128), torch.randn(4, 2048, 128), torch.randn(4, 2048, 128)]


def get_init_inputs():
    return []
