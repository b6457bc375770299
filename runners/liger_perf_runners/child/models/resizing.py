"""Makes a config shallower or tiny, by the names that transformers' configs share."""

import re
from typing import Any

from liger_perf_workflows.cases.model import ALL_EXPERTS, CHOSEN_EXPERTS

Settings = dict[str, Any]

_DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers", "encoder_layers", "depth")
_HIDDEN = ("hidden_size", "n_embd", "d_model", "embed_dim")
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "decoder_attention_heads", "attention_heads")
_BY_INDEX = "per_layer_config"
_TINY_HEADS, _TINY_VOCABULARY, _MOST_TINY_LAYERS = 2, 320, 8
# Sizes that keep their proportion to the hidden size.
_IN_PROPORTION = re.compile(r".*(heads?|n_groups|hidden_size|embd|d_model|embed_dim|embedding_(size|dim)|d_ssm|width)")
# Sizes that nothing depends on, with the most that each may be.
_CAPS = {
    r".*(intermediate_size|ffn_dim|ffn_hidden_size|d_ff|dff|n_inner|ff_dim|intermediate_size_mlp)": 96,
    r".*(lora_rank|state_size|d_state|chunk_size)": 32,
    r".*vocab_size.*": _TINY_VOCABULARY,
    CHOSEN_EXPERTS: 2,
    f"{ALL_EXPERTS}|zero_expert_num": 4,
    r"n_group|topk_group|first_k_dense_replace|num_dense_layers|.*num_nextn_predict_layers": 1,
    r"num_kv_shared_layers": 0,
    r"max_position_embeddings|n_positions": 4096,
}
# At their usual values, a patch that ignored these would get nearly the same results.
_NOTICEABLE = {r".*_eps(ilon)?": 0.003, r".*(softcapping|soft_cap)": 3.0, r"initializer_range|init_std": 0.08}


def depth_name(settings: Settings) -> str | None:
    return next((name for name in _DEPTHS if type(settings.get(name)) is int), None)


def with_layers(settings: Settings, kept: list[int]) -> Settings:
    """Only these layers, which may repeat. Each keeps its kind."""
    depth = settings[name := depth_name(settings) or ""]
    by_layer = {key: [its[index % depth] for index in kept] for key, its in _by_layer(settings, depth).items()}
    patterns = {key: "".join(its) for key, its in by_layer.items() if isinstance(settings[key], str)}
    own = settings.get(_BY_INDEX)
    moved = (
        {_BY_INDEX: {str(new): its for new, old in enumerate(kept) if (its := _own_of(settings, old % depth))}}
        if own
        else {}
    )
    return settings | by_layer | patterns | moved | {name: len(kept)}


def tiny(settings: Settings, keeps_layers: bool = False) -> Settings:
    """Heads keep their size, which rotations and sections of a head depend on."""
    settings = {
        key: tiny(its, keeps_layers and key == "text_config")
        if key.endswith("_config") and key != _BY_INDEX and isinstance(its, dict)
        else its
        for key, its in settings.items()
    }
    if (name := depth_name(settings)) and not keeps_layers:
        settings = with_layers(settings, _one_of_each_kind(settings, settings[name]))
    heads = next((settings[key] for key in _HEADS if type(settings.get(key)) is int), None)
    hidden = next((settings[key] for key in _HIDDEN if type(settings.get(key)) is int), 0)
    divisor = heads / _TINY_HEADS if heads else hidden / 128
    small = {key: _shrunk(key, its, max(divisor, 1)) for key, its in settings.items()}
    for index, own in (settings.get(_BY_INDEX) or {}).items():
        small[_BY_INDEX] = small[_BY_INDEX] | {
            index: {key: _shrunk(key, its, max(divisor, 1)) for key, its in own.items()}
        }
    if any("expert" in key for key in small):
        # PyTorch's grouped products need rows of a multiple of 16 bytes.
        small |= {key: small[key] + -small[key] % 8 for key in _HIDDEN if type(small.get(key)) is int}
    tokens = sorted({its for key, its in small.items() if _is_a_large_token(key, its)})
    return {
        key: _TINY_VOCABULARY - 1 - tokens.index(its) if _is_a_large_token(key, its) else its
        for key, its in small.items()
    }


def _shrunk(key: str, value: Any, divisor: float) -> Any:
    if isinstance(value, list):
        return [] if key.endswith("token_id") else [_shrunk(key, each, divisor) for each in value]
    if type(value) is float and value:
        return next((its for names, its in _NOTICEABLE.items() if re.fullmatch(names, key)), value)
    if type(value) is not int or value <= 0:
        return value
    if (cap := next((most for names, most in _CAPS.items() if re.fullmatch(names, key)), None)) is not None:
        return min(value, cap)
    is_a_heads_size = key.endswith(("d_head", "dim_head"))
    return max(round(value / divisor), 1) if _IN_PROPORTION.fullmatch(key) and not is_a_heads_size else value


def _is_a_large_token(key: str, value: Any) -> bool:
    return key.endswith(("token_id", "token_index")) and type(value) is int and value >= _TINY_VOCABULARY


def _by_layer(settings: Settings, depth: int) -> Settings:
    def is_by_layer(key: str, value: Any) -> bool:
        is_a_sequence = isinstance(value, list) or (isinstance(value, str) and key.endswith("pattern"))
        return is_a_sequence and len(value) == depth and key != "architectures" and not key.endswith("token_id")

    return {key: its for key, its in settings.items() if is_by_layer(key, its)}


def _own_of(settings: Settings, layer: int) -> Any:
    return next((its for index, its in (settings.get(_BY_INDEX) or {}).items() if int(index) == layer), None)


def _one_of_each_kind(settings: Settings, depth: int) -> list[int]:
    first: dict[str, int] = {}
    for index in range(depth):
        kind = [*(its[index] for its in _by_layer(settings, depth).values()), _own_of(settings, index)]
        first.setdefault(repr(kind), index)
    return sorted({*list(first.values())[:_MOST_TINY_LAYERS], *([] if len(first) > 1 else range(min(depth, 2)))})
