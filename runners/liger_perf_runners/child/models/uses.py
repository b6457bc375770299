"""Calls a model as trainers and generators do, and gives back what they would read."""

from collections.abc import Callable
from typing import Any

import torch

from liger_perf_runners.child.models.adapters import add_adapters
from liger_perf_runners.child.models.building import tokens_for
from liger_perf_workflows.cases.model import Training, Use

_IGNORED = -100


def use_model(model: Any, training: Training, use: Use) -> dict[str, torch.Tensor]:
    """Gradients are left in the parameters."""
    tokens = tokens_for(model, training.batch_size, training.seq_len)
    # For dropout and noisy routers.
    torch.manual_seed(1)
    if use in (Use.EVALUATION, Use.GENERATION):
        with torch.no_grad():
            return _inferred(model.eval(), tokens, use)
    _customize(model, use)
    read: dict[str, torch.Tensor] = {}
    for arguments in _batches(model, tokens, use):
        output = model(**arguments)
        output[0].backward()
        read["the loss"] = read.get("the loss", 0) + output[0].detach()
        if use is Use.TUPLES:
            read["the number of outputs"] = torch.tensor(float(len(output)), device=tokens.device)
        if use is Use.MORE_ARGUMENTS:
            read["the last hidden state"] = output.hidden_states[-1]
    return read


def customize_before_the_patch(model: Any, use: Use) -> None:
    match use:
        case Use.ADAPTERS | Use.ADAPTER_ON_THE_HEAD:
            add_adapters(model, on_the_head=use is Use.ADAPTER_ON_THE_HEAD)
        case Use.EARLIER_LOSS:
            model.loss_function = _doubled(model.loss_function)
        case Use.LOSS_OF_A_SUBCLASS:
            own = {"loss_function": staticmethod(_doubled(model.loss_function)), "__module__": type(model).__module__}
            model.__class__ = type(type(model).__name__, (type(model),), own)


def _customize(model: Any, use: Use) -> None:
    match use:
        case Use.HOOK_ON_THE_HEAD:
            model.get_output_embeddings().register_forward_hook(lambda _, __, logits: 0.5 * logits)
        case Use.HEAD_ALONE:
            model.requires_grad_(False).get_output_embeddings().requires_grad_()
        case Use.OWN_LOSS:
            model.loss_function = _doubled(model.loss_function)


def _doubled(loss: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: 2 * loss(*args, **kwargs)


def _inferred(model: Any, tokens: torch.Tensor, use: Use) -> dict[str, torch.Tensor]:
    if use is Use.EVALUATION:
        output = model(input_ids=tokens, labels=tokens)
        return {"the loss": output.loss, "the logits": output.logits}
    options: dict[str, Any] = {
        "max_new_tokens": 2,
        "min_new_tokens": 2,
        "do_sample": False,
        "use_cache": True,
        "output_logits": True,
    }
    # Rounding must not choose another token for the second step.
    options |= {"prefix_allowed_tokens_fn": lambda *_: [5], "return_dict_in_generate": True}
    output = model.generate(tokens, attention_mask=torch.ones_like(tokens), **options)
    return {"the logits": torch.stack(output.logits)}


def _batches(model: Any, tokens: torch.Tensor, use: Use) -> list[dict[str, Any]]:
    plain, place = {"input_ids": tokens, "labels": tokens}, torch.arange(tokens.shape[1], device=tokens.device)
    is_real = place < len(place) - 2 * torch.arange(len(tokens), device=tokens.device)[:, None]
    sparse = tokens.masked_fill(~is_real | (place % 3 == 1), _IGNORED)
    match use:
        case Use.IGNORED_LABELS:
            # No token attends to padding on the right anyway, so one in the middle is masked too.
            return [plain | {"labels": sparse, "attention_mask": (is_real & (place != 1)).long()}]
        case Use.SHIFTED_LABELS:
            return [plain | {"shift_labels": sparse.flip(1)}]
        case Use.ACCUMULATION:
            items = {"num_items_in_batch": sum((each[:, 1:] != _IGNORED).sum() for each in (tokens, sparse))}
            return [plain | items, plain | items | {"labels": sparse}]
        case Use.MORE_ARGUMENTS:
            positions = (2 * place + torch.arange(len(tokens), device=tokens.device)[:, None]).contiguous()
            inputs = {"inputs_embeds": 1.5 * model.get_input_embeddings()(tokens), "position_ids": positions}
            return [
                inputs | {"labels": tokens, "attention_mask": torch.ones_like(tokens), "output_hidden_states": True}
            ]
        case Use.TUPLES:
            return [plain | {"return_dict": False}]
    return [plain]
