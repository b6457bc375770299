"""Notes which of Liger's ops is at work, as a model runs."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch

from liger_perf_runners.child.ops.tensors import Unrecordable
from liger_perf_runners.child.recording.catching import OpCall, declared_parameters
from liger_perf_runners.child.toolchain.launch_hooks import watching
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.model_experiments import CountedCall, OpInStep
from liger_perf_workflows.liger.paths import PACKAGE

# Where transformers keeps the function that checkpoints a layer.
CHECKPOINTER = "_gradient_checkpointing_func"


@dataclass
class _Tally:
    forwards: int = 0
    backwards: int = 0
    triton_launches: int = 0
    # By all but the values of a call.
    calls: dict[str, tuple[Case, int]] = field(default_factory=dict)


@dataclass
class OpSpans:
    """What an op calls is part of that op, but a layer that checkpointing runs again inside its backward is not."""

    # Told each time that another kernel is at work; None is the model's own code.
    on_switch: Callable[[str | None], None] = lambda kernel: None
    records_calls: bool = False
    _stack: list[str | None] = field(default_factory=lambda: [None])
    _tallies: dict[str, _Tally] = field(default_factory=dict)

    @property
    def ops(self) -> list[OpInStep]:
        return [
            OpInStep(
                kernel=kernel,
                forwards=its.forwards,
                backwards=its.backwards,
                triton_launches=its.triton_launches,
                calls=[CountedCall(case=case, count=count) for case, count in its.calls.values()],
            )
            for kernel, its in self._tallies.items()
        ]

    @contextmanager
    def watching(self, model: Any) -> Iterator[None]:
        with ExitStack() as stack:
            for op in _subclasses(torch.autograd.Function):
                for name in {"forward", "backward"} & vars(op).keys() if op.__module__.startswith(PACKAGE) else ():
                    stack.enter_context(mock.patch.object(op, name, self._wrapped(op, name)))
            for layer in (each for each in model.modules() if hasattr(each, CHECKPOINTER)):
                checkpointer = functools.partial(self._checkpoint, getattr(layer, CHECKPOINTER))
                stack.enter_context(mock.patch.object(layer, CHECKPOINTER, checkpointer))
            stack.enter_context(watching(self._count_launch))
            yield

    def _checkpoint(self, checkpointer: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
        return checkpointer(self._at_work(None)(layer), *args, **kwargs)

    def _wrapped(self, op: Any, name: str) -> Any:
        kernel, declared = op.__module__.rpartition(".")[2], vars(op)[name]
        function, parameters = getattr(declared, "__func__", declared), declared_parameters(op)

        @functools.wraps(function)
        def spanned(*args: Any, **kwargs: Any) -> Any:
            if self._stack[-1]:
                return function(*args, **kwargs)
            tally = self._tallies.setdefault(kernel, _Tally())
            tally.forwards += name == "forward"
            tally.backwards += name == "backward"
            if name == "forward" and self.records_calls:
                given = [arg for arg in args if not isinstance(arg, torch.autograd.function.FunctionCtx)]
                _record(tally, op.__name__, given, parameters)
            with self._at_work(kernel):
                return function(*args, **kwargs)

        return (classmethod if isinstance(declared, classmethod) else staticmethod)(spanned)

    @contextmanager
    def _at_work(self, kernel: str | None) -> Iterator[None]:
        self._stack.append(kernel)
        self.on_switch(kernel)
        try:
            yield
        finally:
            self._stack.pop()
            self.on_switch(self._stack[-1])

    def _count_launch(self, *_: Any) -> bool:
        if kernel := self._stack[-1]:
            self._tallies[kernel].triton_launches += 1
        return True


def _record(tally: _Tally, op: str, args: list[Any], parameters: list[inspect.Parameter]) -> None:
    key = repr([op, *((a.shape, a.stride(), a.dtype, a.requires_grad) if torch.is_tensor(a) else a for a in args)])
    if key in tally.calls:
        tally.calls[key] = tally.calls[key][0], tally.calls[key][1] + 1
        return
    with suppress(Unrecordable):
        tally.calls[key] = OpCall.of(op, parameters, args, {}).case("step"), 1


def _subclasses(kind: Any) -> set[Any]:
    return {each for child in kind.__subclasses__() for each in (child, *_subclasses(child))}
