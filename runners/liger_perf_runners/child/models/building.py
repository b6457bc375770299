"""A model with seeded weights, and a batch of seeded tokens."""

import importlib
from typing import Any

import torch

from liger_perf_runners.child.models.configs import auto_class, config_of
from liger_perf_workflows.cases.model import Config, Training
from liger_perf_workflows.liger.paths import MONKEY_PATCH, TYPE_MAP, module_of

# Norms start as all ones or all zeros, and biases as zeros, which would hide a patch that ignores them.
_SPREAD_OF_VECTORS = 0.1


def build(training: Training, device: str, tied: bool | None = None) -> Any:
    config = config_of(training.model.config)
    for each in (config, config.get_text_config()):
        each.use_cache = False
        if tied is not None:
            each.tie_word_embeddings = tied
    torch.manual_seed(0)
    with torch.device(device):
        model = auto_class(config).from_config(config, dtype=getattr(torch, training.dtype))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1 and parameter.is_floating_point():
                parameter += _SPREAD_OF_VECTORS * torch.randn_like(parameter)
    if training.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return model.train()


def with_settings(training: Training, changes: Config) -> Training:
    """They are of the text's model, where there are several."""
    config: dict[str, Any] = training.model.config
    config = config | ({"text_config": config["text_config"] | changes} if config.get("text_config") else changes)
    return training.model_copy(update={"model": training.model.model_copy(update={"config": config})})


def patch_function(model_type: str) -> Any:
    return getattr(importlib.import_module(module_of(MONKEY_PATCH)), TYPE_MAP)[model_type]


def tokens_for(model: Any, batch_size: int, seq_len: int, seed: int = 0) -> torch.Tensor:
    """From the lower half of the vocabulary, since the tokens that stand for images lie at its end."""
    vocabulary = model.get_input_embeddings().weight.shape[0]
    tokens = torch.randint(vocabulary // 2 or 1, (batch_size, seq_len), generator=torch.Generator().manual_seed(seed))
    return tokens.to(model.device)
