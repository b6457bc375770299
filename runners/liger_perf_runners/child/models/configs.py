"""From a model's name or its `config.json` to a config of transformers'. No remote code runs."""

import dataclasses
import difflib
import json
import re
import tempfile
from typing import Any

from liger_perf_runners.child.models.resizing import Settings, depth_name, tiny, with_layers
from liger_perf_runners.child.recording.script_plans import registry_of
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.liger.paths import REGISTRY_SETTINGS
from liger_perf_workflows.record import Refusal

MOST_LAYERS = 1024
# They name code to fetch, or weights that aren't there.
_LEFT_OUT = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config", "torch_dtype", "dtype")
# By the registry's name for a size, the names that configs have for it.
_REGISTRY_NAMES = {
    "num_experts": ("num_experts", "n_routed_experts", "num_local_experts"),
    "topk": ("num_experts_per_tok",),
}


def config_of(settings: Settings) -> Any:
    from transformers import CONFIG_MAPPING

    # Only from a file does transformers read back all that it writes, such as an infinite limit.
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(settings, file)
        file.flush()
        return CONFIG_MAPPING[settings["model_type"]].from_json_file(file.name)


def auto_class(config: Any) -> Any:
    """None for a model that doesn't predict text's next token."""
    import transformers

    kinds = (transformers.AutoModelForCausalLM, transformers.AutoModelForImageTextToText)
    mappings = (transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING)
    return next((kind for kind, its in zip(kinds, mappings, strict=True) if type(config) in its), None)


def named(name: str, task: ChildTask) -> tuple[Settings, list[str]]:
    """Also what its user should know of where the settings come from."""
    from transformers import CONFIG_MAPPING
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL

    registry = registry_of(task)
    types = {_plain(each): each for each in CONFIG_MAPPING.keys()}  # noqa: SIM118 (it can't be iterated)
    types = {_plain(its): each for each, its in CAUSAL.items()} | types
    if known := next((each for each in registry if _plain(each) == _plain(name)), None):
        return _from_the_registry(known, dataclasses.asdict(registry[known]), list(CAUSAL))
    if _plain(name) in types:
        return {"model_type": types[_plain(name)]}, [
            f"The sizes are transformers' defaults for `{types[_plain(name)]}`."
        ]
    nearest = difflib.get_close_matches(name.lower(), [*registry, *CAUSAL], n=3, cutoff=0.5)
    hint = f" The nearest names are {', '.join(f'`{each}`' for each in nearest)}." * bool(nearest)
    raise Refusal(
        f"`{name}` is neither in Liger's benchmark registry nor a model type of the installed transformers.{hint} "
        "A Hub id has a slash, as in `Qwen/Qwen3-0.6B`."
    )


def completed(given: Settings, layers: int | None, shrunk: bool) -> Settings:
    """With every default written out."""
    from transformers import CONFIG_MAPPING, __version__

    if not isinstance(model_type := given.get("model_type"), str):
        raise Refusal("The config has no `model_type`, so it is no model's `config.json`.")
    if model_type not in CONFIG_MAPPING:
        cause = "needs remote code, which is never run" if "auto_map" in given else "may need a later version"
        raise Refusal(f"transformers {__version__} has no model type `{model_type}`. This config {cause}.")
    if max(layers or 0, _depth(given), _depth(given.get("text_config") or {})) > MOST_LAYERS:
        raise Refusal(f"A model may have up to {MOST_LAYERS} layers.")
    written = config_of(_without_code(given)).to_json_string(use_diff=False)
    settings: Settings = _without_code(json.loads(written)) | {"model_type": model_type}
    settings |= _implied(settings)
    if layers and _depth(text := settings.get("text_config") or settings):
        text = with_layers(text, list(range(layers)))
        settings = settings | {"text_config": text} if settings.get("text_config") else text
    return tiny(settings, keeps_layers=bool(layers)) if shrunk else settings


def _from_the_registry(name: str, sizes: Settings, types: list[str]) -> tuple[Settings, list[str]]:
    from transformers import CONFIG_MAPPING

    if not (model_type := max((each for each in types if _plain(name).startswith(_plain(each))), key=len, default="")):
        raise Refusal(f"No model type of transformers' goes with the registry's `{name}`. Give its `config.json`.")
    fields = {each.name for each in dataclasses.fields(CONFIG_MAPPING[model_type])} - {"dtype"}
    offered = {own: size for key, size in sizes.items() for own in _REGISTRY_NAMES.get(key, (key,)) if size}
    settings = {key: size for key, size in offered.items() if key in fields} | REGISTRY_SETTINGS.get(name, {})
    depth = "" if name in REGISTRY_SETTINGS else ", and the depth,"
    note = f"The widths are from Liger's registry. Other settings{depth} are transformers' defaults for `{model_type}`."
    return settings | {"model_type": model_type}, [note]


def _implied(settings: Settings) -> Settings:
    """Some types leave these unset by default, and then can't be built."""
    heads, hidden = settings.get("num_attention_heads", 0), settings.get("hidden_size", 0)
    usual = (
        {"num_key_value_heads": heads, "head_dim": hidden // heads}
        if type(heads) is type(hidden) is int and heads
        else {}
    )
    return {name: its for name, its in usual.items() if settings.get(name, 0) is None}


def _without_code(settings: Settings) -> Settings:
    return {
        key: _without_code(its) if key.endswith("_config") and isinstance(its, dict) else its
        for key, its in settings.items()
        if key not in _LEFT_OUT and not key.startswith("_")
    }


def _depth(settings: Settings) -> int:
    depth: int = settings.get(depth_name(settings) or "", 0)
    return depth


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
