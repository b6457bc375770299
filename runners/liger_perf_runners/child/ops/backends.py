"""Calls an op through one of Liger's backends, by name."""

import importlib
import inspect
import os
from collections.abc import Callable
from typing import Any

from liger_perf_runners.child.ops.calls import Op
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.liger.paths import PACKAGE
from liger_perf_workflows.record import Refusal

_DISPATCHER = "backends/dispatch.py"


def pinned_to(backend: str, task: ChildTask, kernel: str) -> Version:
    """Left to itself, the dispatcher would choose whichever backend is installed."""
    # Liger's backends then raise where they would have fallen back.
    os.environ["LIGER_KERNEL_STRICT"] = "1"
    version = Version(task, kernel)
    if _has(task, _DISPATCHER):
        _dispatcher().set_impl(f"nvidia-{backend}")
    return version


def backend_op(backend: str, version: Version, task: ChildTask, kernel: str, case: Case) -> Op:
    """Liger has two kinds: those that register with its dispatcher, and those that replace the op's class."""
    version.activate()
    causes = []
    if _has(task, f"ops/backends/_{backend}/{kernel}.py"):
        try:
            importlib.import_module(f"{PACKAGE}.functional")
            importlib.import_module(f"{PACKAGE}.ops.backends._{backend}.{kernel}")
            chosen = _dispatcher().resolve_impl(kernel, f"nvidia-{backend}")
            return _fitted(chosen.call, chosen.forward or chosen.autograd_function.forward)
        except Exception as error:
            causes.append(describe(error))
    if _has(task, f"ops/{backend}/ops/{kernel}.py"):
        try:
            function = getattr(importlib.import_module(f"{PACKAGE}.ops.{backend}.ops.{kernel}"), case.op)
            return _fitted(function.apply, function.forward)
        except Exception as error:
            causes.append(describe(error))
    raise Refusal(f"It can't be loaded here. {causes[0]}" if causes else "The checkout has none for this kernel.")


def _fitted(op: Op, declared: Callable[..., Any]) -> Op:
    """Leaves out trailing arguments that the backend doesn't take. The check shows whether they mattered."""
    parameters = [each for each in inspect.signature(declared).parameters.values() if each.name != "ctx"]
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return op
    count = sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
    return lambda *args: op(*args[:count])


def _dispatcher() -> Any:
    return importlib.import_module(f"{PACKAGE}.backends.dispatch")


def _has(task: ChildTask, path: str) -> bool:
    return (task.checkout / "src" / PACKAGE / path).is_file()
