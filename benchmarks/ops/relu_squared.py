"""The square of a ReLU."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x).square()


def get_inputs():
    return [torch.randn(8192, 4096)]


def get_init_inputs():
    return []
