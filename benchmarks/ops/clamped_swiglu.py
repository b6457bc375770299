"""SwiGLU with both branches held to a limit."""

import torch


class Model(torch.nn.Module):
    def __init__(self, alpha=1.702, limit=7.0):
        super().__init__()
        self.alpha, self.limit = alpha, limit

    def forward(self, gate, up):
        gate = gate.clamp(max=self.limit)
        up = up.clamp(-self.limit, self.limit)
        return (up + 1) * gate * torch.sigmoid(self.alpha * gate)


def get_inputs():
    return [torch.randn(8192, 4096), torch.randn(8192, 4096)]


def get_init_inputs():
    return []
