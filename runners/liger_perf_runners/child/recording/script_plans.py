"""Reads what a benchmark script would run, without letting it run."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from liger_perf_runners.child.ops.tensors import new_memory_holds
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.autotuning import untuned
from liger_perf_runners.child.toolchain.launch_hooks import skipping_launches
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.liger.paths import PACKAGE, Folder, locate
from liger_perf_workflows.record import Refusal

_REGISTRY_MODULE = "benchmark_model_configs"


class Caught(BaseException):
    """Ends a script's or a test's own code once it has shown what was wanted. `except Exception` lets it by."""


@contextmanager
def _keeping_torchs_settings() -> Iterator[None]:
    """Scripts import test files, which ask for deterministic algorithms. `torch.empty` then launches a fill."""
    cudnn = torch.backends.cudnn
    with ExitStack() as stack:
        stack.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        for name in ("deterministic", "benchmark"):
            stack.callback(setattr, cudnn, name, getattr(cudnn, name))
        yield


@dataclass(frozen=True)
class ScriptPlan:
    """One of the script's speed benchmarks, with one of its configurations."""

    timing: Callable[[Any], Any]
    x_names: tuple[str, str]
    x_values: list[Any]
    providers: list[str]
    config: dict[str, Any]

    @property
    def liger_providers(self) -> list[str]:
        return [provider for provider in self.providers if provider.startswith("liger")]

    @property
    def pytorch_provider(self) -> str:
        if others := [provider for provider in self.providers if provider not in self.liger_providers]:
            return others[0]
        raise Refusal("The benchmark script has no provider but Liger.")

    def forward_of(self, x: Any, provider: str, task: ChildTask) -> Callable[[], Any]:
        """What the script would time as that provider's forward."""

        def catch(forward: Any, *_: Any, **__: Any) -> None:
            raise Caught(forward)

        forward: Callable[[], Any] = self.run_until_caught(x, provider, task, "forward", catch)
        return forward

    @_keeping_torchs_settings()
    def run_until_caught(self, x: Any, provider: str, task: ChildTask, mode: str = "full", timer: Any = None) -> Any:
        point = sys.modules["utils"].SingleBenchmarkRunInput(
            x=x, kernel_provider=provider, kernel_operation_mode=mode, extra_benchmark_config=self.config
        )
        torch.manual_seed(0)
        try:
            with _building(task), mock.patch("triton.testing.do_bench", timer) if timer else nullcontext():
                self.timing(point)
        except Caught as caught:
            return caught.args[0]
        raise LookupError(f"the provider `{provider}` never calls it")


def registry_of(task: ChildTask) -> dict[str, Any]:
    """Empty for the releases that have no registry."""
    if not (file := task.checkout / "benchmark/scripts" / f"{_REGISTRY_MODULE}.py").is_file():
        return {}
    _import_beside(file.parent)
    return dict(importlib.import_module(_REGISTRY_MODULE).MODEL_REGISTRY)


def run_as_main(task: ChildTask, path: str, arguments: list[str]) -> None:
    script = task.checkout / path
    _import_beside(script.parent)
    module = ModuleType("__main__")
    module.__file__ = str(script)
    program, sys.modules["__main__"] = sys.modules["__main__"], module
    try:
        with mock.patch.object(sys, "argv", [str(script), *arguments]):
            exec(compile(script.read_bytes(), script, "exec", dont_inherit=True), vars(module))
    finally:
        sys.modules["__main__"] = program
    # torch.compile finds a function's globals by its module's name, so the script needs one that lasts.
    module.__name__ = f"liger_script_{id(module)}"
    sys.modules[module.__name__] = module


@_keeping_torchs_settings()
def plans_of(task: ChildTask, version: Version, kernel: str, model: str | None) -> list[ScriptPlan]:
    plans: list[ScriptPlan] = []
    script = locate(kernel, Folder(task.checkout)).script

    def note(bench_test_fn: Any, **given: Any) -> None:
        if given["metric_name"] == "speed":
            names, providers = (given["x_name"], given["x_label"]), list(given["kernel_providers"])
            for config in given.get("extra_benchmark_configs") or [{}]:
                plans.append(ScriptPlan(bench_test_fn, names, list(given["x_values"]), providers, config))

    _import_beside(task.checkout / "benchmark/scripts")
    with _building(task), ExitStack() as stack:
        stack.enter_context(mock.patch.object(importlib.import_module("utils"), "run_benchmarks", note))
        # A script may call the op before it plans anything, and autotuning can take minutes. Zeros are safe indices.
        for manager in (skipping_launches(), untuned(), new_memory_holds(0)):
            stack.enter_context(manager)
        for op in version.ops().values():
            stack.enter_context(mock.patch.object(op, "apply", vars(torch.autograd.Function)["apply"]))
        run_as_main(task, script, ["--model", model] if model else [])
    if not plans:
        raise Refusal(f"`{script}` runs no speed benchmark through `run_benchmarks`.")
    return plans


def _import_beside(folder: object) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _item(tensor: torch.Tensor) -> object:
    return 1 if tensor.is_meta else tensor.reshape(()).tolist()


@contextmanager
def _building(task: ChildTask) -> Iterator[None]:
    """Layers are built on the GPU at once, which saves seconds each. A dry run builds shapes with no values."""
    with ExitStack() as stack:
        if task.simulated:
            utilities = importlib.import_module(f"{PACKAGE}.utils")
            for name, stand_in in (("infer_device", lambda: "meta"), ("get_total_gpu_memory", lambda: 80)):
                stack.enter_context(mock.patch.object(utilities, name, stand_in, create=True))
            stack.enter_context(mock.patch("triton.testing.do_bench", lambda function, *_, **__: function()))
            # A script may draw a number, such as how many labels to ignore.
            stack.enter_context(mock.patch.object(torch.Tensor, "item", _item))
            if registry_of(task):
                probe = f"{_REGISTRY_MODULE}.estimate_kernel_peak_memory"
                stack.enter_context(mock.patch(probe, lambda *_, **__: 1, create=True))
        stack.enter_context(torch.device("meta" if task.simulated else "cuda"))
        yield
