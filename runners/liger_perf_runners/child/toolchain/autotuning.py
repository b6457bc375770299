"""Shortens Triton's autotuning, and skips it where only results matter or nothing can be timed."""

import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any
from unittest import mock

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError
from triton.testing import do_bench

_tune_and_run, _time_config = Autotuner.run, Autotuner._bench
# A fifth of Triton's times, with which a thousand configurations and shapes take minutes for each version.
_WARMUP_MS, _TIMED_MS = 5, 20
# An autotuner passes over a configuration that raises one of these.
_UNFIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)


def tune_briefly(precompile: Callable[[list[Callable[[], object]]], None]) -> None:
    """An autotuner gives its launches to `precompile` before it times any. One that brings its own timer keeps it."""

    def time_config(tuner: Any, *args: Any, config: Any, **kwargs: Any) -> Any:
        if config == (configs := tuner.prune_configs(kwargs))[0]:
            precompile([partial(_launch, each, tuner, args, kwargs) for each in configs])
        return _time_config(tuner, *args, config=config, **kwargs)

    Autotuner._bench = time_config
    Autotuner.do_bench = property(lambda tuner: tuner._do_bench or partial(do_bench, warmup=_WARMUP_MS, rep=_TIMED_MS))


def use_first_configs() -> None:
    Autotuner.run = _run_in_turn(0)


def untuned(shape: str = "") -> AbstractContextManager[object]:
    """Each shape's name picks a configuration, and no name picks the first. Any of them may win in real use."""
    return mock.patch.object(Autotuner, "run", _run_in_turn(zlib.crc32(shape.encode())))


def trying_every_config() -> AbstractContextManager[object]:
    """An autotuner launches each configuration that it would choose among, and remembers no choice."""
    return mock.patch.object(Autotuner, "run", _run_each) if Autotuner.run is _tune_and_run else nullcontext()


def _run_in_turn(turn: int) -> Any:
    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        configs = _candidates(tuner, args, kwargs)
        if turn % len(configs):
            with suppress(*_UNFIT):
                return _run_only(configs[turn % len(configs)], tuner, args, kwargs)
        return _run_only(configs[0], tuner, args, kwargs)

    return run


def _run_each(tuner: Any, *args: Any, **kwargs: Any) -> None:
    for config in _candidates(tuner, args, kwargs):
        _run_only(config, tuner, args, kwargs)


def _launch(config: Any, tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    tuner.fn.run(*args, **kwargs | config.all_kwargs())


def _candidates(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    return tuner.prune_configs(kwargs)


def _run_only(config: Any, tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with mock.patch.object(tuner, "configs", [config]):
        return _tune_and_run(tuner, *args, **kwargs)
