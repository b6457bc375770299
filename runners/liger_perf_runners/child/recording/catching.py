"""Ends a script's or a test's own code at its call of an op."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self
from unittest import mock

import torch

from liger_perf_runners.child.ops.tensors import Unrecordable, record_case
from liger_perf_runners.child.recording.script_plans import Caught
from liger_perf_workflows.cases.case import Case

# Another process's share of the GPU, above which running out of memory says nothing about the call.
_OTHERS_BYTES = 2**32


class GpuIsShared(BaseException):
    """Ends a recording, which would otherwise be cached without some of its calls."""

    def __str__(self) -> str:
        return "Another process holds so much of the GPU's memory that the op's calls can't be recorded."


@dataclass(frozen=True)
class OpCall:
    op: str
    args: tuple[Any, ...]
    declared: list[inspect.Parameter]
    # The names of those that the call itself gives.
    given: tuple[str, ...] = ()

    @classmethod
    def of(cls, op: str, declared: list[inspect.Parameter], args: Sequence[Any], kwargs: dict[str, Any]) -> Self:
        if any(each.kind is each.VAR_POSITIONAL for each in declared):
            return cls(op, tuple(args), [])
        given = tuple((bound := inspect.Signature(declared).bind(*args, **kwargs)).arguments)
        bound.apply_defaults()
        return cls(op, bound.args, declared[: len(bound.args)], given)

    def case(self, origin: str) -> Case:
        return record_case(self.op, self.args, origin, self.declared, self.given)


@contextmanager
def catching(ops: dict[str, Any]) -> Iterator[None]:
    """A call of one of these raises `Caught` with an `OpCall`."""
    with ExitStack() as stack:
        for op in ops.values():
            stack.enter_context(mock.patch.object(op, "apply", classmethod(_catch)))
        yield


def declared_parameters(op: Any) -> list[inspect.Parameter]:
    return [each for each in inspect.signature(op.forward).parameters.values() if each.name != "ctx"]


def refuse_if_crowded_out(error: BaseException) -> None:
    if isinstance(error, torch.OutOfMemoryError) and torch.cuda.is_available():
        free, total = torch.cuda.mem_get_info()
        if total - free - torch.cuda.memory_reserved() > _OTHERS_BYTES:
            raise GpuIsShared from error


def _catch(op: Any, *args: Any, **kwargs: Any) -> None:
    if any(map(torch.is_autocast_enabled, ("cuda", "cpu"))):
        raise Unrecordable("the call is made under autocast, which verification adds by itself")
    raise Caught(OpCall.of(op.__name__, declared_parameters(op), args, kwargs))
