"""Keeps Triton's autotuners from timing anything, where only results matter or nothing can be timed."""

from typing import Any

from triton.runtime.autotuner import Autotuner

_tune_and_run = Autotuner.run


def use_first_configs() -> None:
    Autotuner.run = _run_first


def is_tuning() -> bool:
    return Autotuner.run is _tune_and_run


def _run_first(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    every = tuner.configs
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    tuner.configs = tuner.prune_configs(kwargs)[:1]
    try:
        return _tune_and_run(tuner, *args, **kwargs)
    finally:
        tuner.configs = every
