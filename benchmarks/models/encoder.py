"""A small encoder of short sequences, as a recommender has. Its attention is gated, and its heads are normalized."""

import torch
import torch.nn.functional as F
from torch import nn
from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextRMSNormGated as GatedNorm

WIDTH, HEAD, LAYERS, ITEMS = 256, 128, 6, 4096
# Large enough that the GPU bounds the step: each replaced op costs the host more than Inductor's does.
BATCH, LENGTH = 16384, 32


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.gate, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(5))
        self.norm, self.query_norm, self.key_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(HEAD), nn.LayerNorm(HEAD)
        self.gated_norm = GatedNorm(HEAD)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        normed, products = self.norm(hidden), (self.query, self.key, self.value, self.gate)
        query, key, value, gate = (each(normed).unflatten(-1, (-1, HEAD)) for each in products)
        by_head = (each.transpose(1, 2) for each in (self.query_norm(query), self.key_norm(key), value))
        attended = F.scaled_dot_product_attention(*by_head).transpose(1, 2)
        return hidden + self.out(self.gated_norm(attended, gate).flatten(-2))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(ITEMS, WIDTH), nn.Linear(WIDTH, ITEMS, bias=False)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))

    def forward(self, items: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each sequence's last item from the others."""
        hidden = self.blocks(self.embedding(items[:, :-1]))
        return F.cross_entropy(self.head(hidden.mean(1)).float(), items[:, -1])
