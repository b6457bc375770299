"""Changes to a config under which the model still trains. A patch has to hold for those too."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

from liger_perf_runners.child.models.building import build, with_settings
from liger_perf_runners.child.models.configs import config_of
from liger_perf_runners.child.models.uses import use_model
from liger_perf_workflows.cases.model import Config, Training, Use

# They change what the model is for, or what it returns. Tying has a trial of its own.
_KEPT = re.compile(r"return_dict|use_cache|is_\w*coder|add_cross_attention|output_(attentions|hidden_states)|tie_.*")
_ACTIVATION = re.compile(r".*(hidden_act|activation|activation_function|act_fn)")
_OTHER_ACTIVATION = "sigmoid"


def other_settings(training: Training, device: str) -> dict[str, Config]:
    config: dict[str, Any] = training.model.config
    config = config.get("text_config") or config
    activations = {
        key: _OTHER_ACTIVATION for key, its in config.items() if _ACTIVATION.fullmatch(key) and isinstance(its, str)
    }
    found = {
        Use.OTHER_SETTINGS: _that_train(training, device, {}, list(_changes(config, _floats_of(training)))),
        Use.OTHER_ACTIVATION: _that_train(training, device, {}, list(activations.items())),
    }
    return {use: its for use, its in found.items() if its}


def _floats_of(training: Training) -> list[str]:
    """The settings that are declared as floats, though they may be None."""
    declared = inspect.get_annotations(type(config_of(training.model.config).get_text_config()))
    return [key for key, its in declared.items() if float in get_args(its)]


def _changes(config: dict[str, Any], floats: list[str]) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if type(value) is bool and not _KEPT.fullmatch(key):
            yield key, not value
        elif value is None and re.search(r"logits?_soft_?cap", key):
            yield key, 3.0
        elif (value is None and key in floats) or _is_an_idle_factor(key, value):
            yield key, 0.7
        elif type(value) is float and not value and re.search(r"dropout|pdrop|_coef", key):
            yield key, 0.1
        elif not key.endswith("_config") and (rotated := _with_another_share_rotated(value)) != value:
            yield key, rotated


def _is_an_idle_factor(key: str, value: Any) -> bool:
    return type(value) in (int, float) and value == 1 and bool(re.search(r"scal(e|ing)$|multiplier$", key))


def _with_another_share_rotated(value: Any) -> Any:
    """Each kind of layer may have a rotation of its own."""
    if not isinstance(value, dict):
        return value
    if "rope_theta" in value:
        return value | {"partial_rotary_factor": 0.5 if value.get("partial_rotary_factor", 1) == 1 else 1.0}
    return {key: _with_another_share_rotated(its) for key, its in value.items()}


def _that_train(training: Training, device: str, kept: Config, changes: list[tuple[str, Any]]) -> Config:
    """As many as go together, found by halving."""
    if not changes or _trains(with_settings(training, kept | dict(changes)), device):
        return kept | dict(changes)
    if len(changes) == 1:
        return kept
    half = len(changes) // 2
    return _that_train(training, device, _that_train(training, device, kept, changes[:half]), changes[half:])


def _trains(training: Training, device: str) -> bool:
    with suppress(Exception):
        use_model(model := build(training, device), training, Use.TRAINING)
        return all(each.grad.isfinite().all() for each in model.parameters() if each.grad is not None)
    return False
