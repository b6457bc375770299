"""Wraps linear layers as LoRA does, so that a patch which reads a layer's weight and never calls it shows."""

from typing import Any

import torch

_RANK = 2


class Adapted(torch.nn.Module):
    """With the attributes of PEFT's."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.base_layer, self.in_features, self.out_features = layer, layer.in_features, layer.out_features
        sizes = (_RANK, layer.in_features), (layer.out_features, _RANK)
        self.down, self.up = (torch.nn.Parameter(0.1 * torch.randn(each).to(layer.weight)) for each in sizes)

    @property
    def weight(self) -> torch.Tensor:
        return self.base_layer.weight

    @property
    def bias(self) -> torch.Tensor:
        return self.base_layer.bias

    def forward(self, x: torch.Tensor) -> Any:
        return self.base_layer(x) + x @ self.down.T @ self.up.T


def add_adapters(model: Any, on_the_head: bool) -> None:
    head = model.get_output_embeddings()
    for name, layer in list(model.named_modules()):
        if type(layer) is torch.nn.Linear and (layer is head) == on_the_head:
            model.set_submodule(name, Adapted(layer))
