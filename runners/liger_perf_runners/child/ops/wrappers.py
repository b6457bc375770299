"""Records and makes the calls of what stands around an op: a plain function, or a module with its weights."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FrameType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import torch

from liger_perf_runners.child.ops.tensors import Unrecordable, describe, make, record_case
from liger_perf_workflows.cases.case import Argument, Case, Parameter, Settings, Wrapping
from liger_perf_workflows.judging.stress.twists import other_setting


def wrapped_op(case: Case, wrapping: Wrapping, target: Any) -> Callable[..., Any]:
    names = [parameter.name for parameter in case.parameters]

    def call(*args: Any) -> Any:
        given = dict(zip(names, args, strict=False))
        if wrapping.built_from is None:
            return target(**given)
        weights = {name: given.pop(name) for name in wrapping.weights}
        device = next(arg.device.type for arg in args if torch.is_tensor(arg))
        torch.manual_seed(0)
        module = target(**{name: _made(each, device) for name, each in wrapping.built_from.items()}).to(device)
        # Printing a model runs each module's `extra_repr`.
        repr(module)
        # How it starts its weights is part of what a module does.
        initial = [each.detach().flatten()[:256] for each in module.state_dict().values()]
        return torch.func.functional_call(module, weights, (), given), initial

    return call


def with_other_settings(case: Case, target: Any) -> Iterator[Case]:
    """One for each switch and number that the wrapper or its constructor takes, since tests leave most alone."""
    wrapping, names = case.wrapping or Wrapping(), [each.name for each in case.parameters]
    invented = case.model_copy(update={"is_invented": True})
    built_from, count = wrapping.built_from, len(names) - len(wrapping.weights)
    for name, other in _other_settings(target, built_from).items() if built_from is not None else ():
        changed = wrapping.model_copy(update={"built_from": (built_from or {}) | {name: other}})
        yield invented.model_copy(update={"wrapping": changed, "origin": f"{case.origin}, with {name}={other}"})
    given = dict(zip(names, case.args, strict=True))
    for name, other in _other_settings(target if built_from is None else target.forward, given).items():
        passed = {each: given[each] for each in names[:count]} | {name: other} | {w: given[w] for w in names[count:]}
        call = {"args": tuple(passed.values()), "parameters": tuple(Parameter(name=each) for each in passed)}
        yield invented.model_copy(update=call | {"origin": f"{case.origin}, with {name}={other}"})


def _other_settings(function: Any, given: Mapping[str, Any]) -> dict[str, Argument]:
    values = {name: given.get(name, its.default) for name, its in inspect.signature(function).parameters.items()}
    return {name: other for name, its in values.items() if (other := other_setting(its)) is not None}


class WrapperCalls:
    """Seen through Python's profiler hook: a registry may hold a function where replacing it wouldn't reach."""

    def __init__(self, targets: dict[str, Any], on_call: Callable[[Case], None]) -> None:
        self._on_call = on_call
        self._functions = {_code(each): (name, each) for name, each in targets.items() if inspect.isfunction(each)}
        self._classes = {each: name for name, each in targets.items() if isinstance(each, type)}
        self._methods = {_code(getattr(each, name)) for each in self._classes for name in ("__init__", "forward")}
        self._built_from: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()

    @contextmanager
    def noticing(self) -> Iterator[None]:
        sys.setprofile(self._see if self._functions or self._classes else None)
        try:
            yield
        finally:
            sys.setprofile(None)

    def _see(self, frame: FrameType, event: str, _: object) -> None:
        if event != "call":
            return
        if frame.f_code in self._functions:
            name, function = self._functions[frame.f_code]
            self._record(name, _passed(function, frame), Wrapping)
        elif frame.f_code in self._methods and type(module := frame.f_locals.get("self")) in self._classes:
            its: Any = type(module)
            if frame.f_code is _code(its.__init__):
                self._built_from[module] = _passed(its.__init__, frame)
            elif frame.f_code is _code(its.forward) and module in self._built_from:
                self._record_module(module, frame)

    def _record_module(self, module: Any, frame: FrameType) -> None:
        weights = dict(module.named_parameters())

        def wrapping() -> Wrapping:
            built_from = {name: _setting(value) for name, value in self._built_from[module].items()}
            return Wrapping(built_from=built_from, weights=tuple(weights))

        self._record(self._classes[type(module)], _passed(type(module).forward, frame) | weights, wrapping)

    def _record(self, name: str, passed: dict[str, Any], wrapping: Callable[[], Wrapping]) -> None:
        try:
            case = record_case(name, list(passed.values()), "").model_copy(update={"wrapping": wrapping()})
        except Unrecordable:
            return
        self._on_call(case.model_copy(update={"parameters": tuple(Parameter(name=each) for each in passed)}))


def _code(function: Any) -> CodeType | None:
    return getattr(inspect.unwrap(function), "__code__", None)


def _passed(function: Any, frame: FrameType) -> dict[str, Any]:
    """Less what has its default, so that a commit which changes one is seen to."""
    passed: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        value = frame.f_locals.get(name, parameter.default)
        if parameter.kind is parameter.VAR_KEYWORD:
            passed |= value
        elif (
            name != "self"
            and value is not parameter.default
            and (parameter.kind is not parameter.VAR_POSITIONAL or value)
        ):
            passed[name] = value
    return passed


def _setting(value: Any) -> Argument | Settings:
    try:
        return describe(value)
    except Unrecordable:
        plain = {k: v for k, v in getattr(value, "__dict__", {}).items() if isinstance(v, int | float | str | None)}
        if not plain or isinstance(value, torch.nn.Module):
            raise
        return Settings(attributes=plain)


def _made(setting: Argument | Settings, device: str) -> Any:
    if isinstance(setting, Settings):
        return SimpleNamespace(**setting.attributes)
    return make(setting, device, torch.Generator(device).manual_seed(0), filled=True)
