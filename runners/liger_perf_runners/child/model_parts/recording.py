"""The calls that a model makes of its own modules and functions, and whether it shares their results' gradients."""

import ast
import copy
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from liger_perf_runners.child.models.uses import use_model
from liger_perf_runners.child.toolchain.torch_internals import tree_map
from liger_perf_workflows.cases.model import Training, Use

_PLAIN = (bool, int, float, str, type(None))


@dataclass(frozen=True)
class Call:
    # None for a function.
    module: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Of the model's own code, by the way in which it was run.
    results: dict[Any, list[torch.Tensor] | None] = field(default_factory=dict)


@dataclass
class Usage:
    """Of a class or a function."""

    # One of each kind.
    calls: dict[str, Call] = field(default_factory=dict)
    places: dict[str, None] = field(default_factory=dict)
    has_idle_instances: bool = False
    # Whether the model writes into a result of it.
    is_written_into: bool = False

    def note(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        own = {name: its for name, its in vars(module).items() if isinstance(its, _PLAIN)} if module is not None else {}
        sizes = tree_map(
            lambda each: each.shape if torch.is_tensor(each) else each if isinstance(each, _PLAIN) else None,
            (args, kwargs),
        )
        weights = [each.shape for each in module.parameters()] if module is not None else []
        if (kind := repr([sizes, weights, {n: its for n, its in own.items() if "idx" not in n}])) not in self.calls:
            self.calls[kind] = Call(module, *tree_map(_kept, (args, kwargs)))


def record(model: Any, training: Training, usages: dict[Any, Usage]) -> None:
    """Adds to `usages`."""
    called, results = set(), []

    def note(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        called.add(module)
        usages.setdefault(type(module), Usage()).note(module, args, kwargs)

    def keep(module: Any, _: Any, result: Any) -> None:
        if torch.is_tensor(result):
            results.append((type(module), result, result.detach().clone()))

    with ExitStack() as stack:
        for name, module in model.named_modules():
            usages.setdefault(type(module), Usage()).places[name.rpartition(".")[2]] = None
            stack.enter_context(module.register_forward_pre_hook(note, with_kwargs=True))
            stack.enter_context(module.register_forward_hook(keep))
        for file in {sys.modules[type(each).__module__] for each in model.modules() if is_the_models(type(each))}:
            for function in _functions_of(file):
                stack.enter_context(mock.patch.object(file, function.__name__, _noting(function, usages)))
        use_model(model, training, Use.TRAINING)
    for kind, result, at_first in results:
        usages[kind].is_written_into |= not torch.equal(result, at_first)
    for module in set(model.modules()) - called:
        usages.setdefault(type(module), Usage()).has_idle_instances = True


def is_the_models(target: Any) -> bool:
    """Otherwise other models use it too."""
    return bool(target.__module__.startswith("transformers.models."))


def with_each_switch_flipped(call: Call) -> Iterator[Call]:
    for name in switches_of(call.module):
        setattr(flipped := copy.copy(call.module), name, not getattr(call.module, name))
        yield Call(flipped, call.args, call.kwargs)


def switches_of(module: Any) -> list[str]:
    return [name for name, its in vars(module).items() if type(its) is bool and name != "training" and name[0] != "_"]


def shares_gradients(model: Any, training: Training, kind: Any) -> bool:
    """Whether anything else reads the gradient that reaches a module of this class. It is spoilt after use, to see."""
    model.zero_grad()
    with ExitStack() as stack, suppress(RuntimeError):
        for module in (each for each in model.modules() if type(each) is kind):
            stack.enter_context(module.register_forward_hook(lambda _, __, output: _Spoiling.apply(output)))  # type: ignore[no-untyped-call]
        use_model(model, training, Use.TRAINING)
        return not all(each.grad.isfinite().all() for each in model.parameters() if each.grad is not None)
    return True


class _Spoiling(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: torch.Tensor) -> torch.Tensor:
        return output.clone()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        kept = gradient.clone()
        gradient.data.fill_(torch.nan)
        return kept


@functools.cache
def _functions_of(file: ModuleType) -> list[Any]:
    """One that a decorator has made into a module is taken as it was written."""
    found = []
    for node in (each for each in ast.parse(inspect.getsource(file)).body if isinstance(each, ast.FunctionDef)):
        if not inspect.isfunction(function := getattr(file, node.name)):
            node.decorator_list, scope = [], dict[str, Any]()
            exec(compile(ast.Module([node], []), str(file.__file__), "exec"), vars(file), scope)
            function = scope[node.name]
        found += [function] * (function.__name__ == node.name)
    return found


def _kept(value: Any) -> Any:
    return value.detach().clone().requires_grad_(value.requires_grad) if torch.is_tensor(value) else value


def _noting(function: Callable[..., Any], usages: dict[Any, Usage]) -> Callable[..., Any]:
    @functools.wraps(function)
    def noted(*args: Any, **kwargs: Any) -> Any:
        usages.setdefault(function, Usage()).note(None, args, kwargs)
        return function(*args, **kwargs)

    return noted
