"""A LayerNorm over each head, at the size that the encoder has."""

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def __init__(self, head_size, eps=1e-5):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(head_size))
        self.bias = torch.nn.Parameter(torch.zeros(head_size))
        self.eps = eps

    def forward(self, x):
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


def get_inputs():
    return [torch.randn(262144, 128)]


def get_init_inputs():
    return [128]
