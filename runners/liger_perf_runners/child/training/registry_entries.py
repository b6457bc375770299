"""Finds the calls of the registry's entries in a model, checks each as the backend would make it, and times it."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, cast

import torch

from liger_perf_backend import passes
from liger_perf_backend.backend import call_of
from liger_perf_backend.choosing import device_name, toolchain
from liger_perf_backend.loading import definition_of
from liger_perf_backend.matching import Finder
from liger_perf_backend.registry import Cost, Entry, Measurement, Shape, sealed, unsealed
from liger_perf_runners.child.experiments.trace import ceilings
from liger_perf_runners.child.models.building import build, tokens_for
from liger_perf_runners.child.ops.calls import Call, Contender, Op
from liger_perf_runners.child.timing import timer
from liger_perf_runners.child.toolchain import torch_internals
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.lab.registry_experiments import Calls, FindCalls, Measured, MeasureEntry
from liger_perf_workflows.record import Refusal

# Of PyTorch's own error in the same dtype, or of one rounding.
_ALLOWED, _LEAST_ALLOWED = 4, 1e-5
_WARM_UP, _TIMED = 3, 20
_SECONDS_ON_THE_HOST = 0.5


def find_calls(experiment: FindCalls, task: ChildTask) -> Calls:
    entries, found = [cast(Entry, unsealed(each)) for each in experiment.entries], dict[str, tuple[str, Shape]]()

    finder = Finder(entries)

    def look(module: torch.fx.GraphModule, _: Any) -> Any:
        for graph in (each for each in module.modules() if isinstance(each, torch.fx.GraphModule)):
            for _, matches, _ in finder.sites_in(graph.graph):
                found.update(
                    {repr(its := (each.entry.digest, each.shape)): its for each in matches if any(each.shape.trained)}
                )
        return module.forward

    model = build(training := experiment.training, task.device)
    tokens = tokens_for(model, training.batch_size, training.seq_len)
    with torch.compiler.set_stance("default"):
        torch.compile(lambda: model(input_ids=tokens, labels=tokens).loss, backend=look)()
    return Calls(shapes=list(found.values()))


def measure_entry(experiment: MeasureEntry, task: ChildTask) -> Measured:
    entry, shape = cast(Entry, unsealed(experiment.entry)), experiment.shape
    try:
        layout = passes.learn_layout(entry, shape, task.device)
    except passes.UnfitError as cause:
        raise Refusal(str(cause)) from None
    except Exception as error:
        raise Refusal(f"It doesn't run as an operator at these sizes. {describe(error)}") from error
    call, numbers = call_of(entry, layout), list(entry.numbers.values())

    def kernel(*tensors: torch.Tensor) -> torch.Tensor:
        return call(tensors, numbers, shape.dtypes, len(layout.made[0][0]))

    def defined(*tensors: torch.Tensor) -> Any:
        return definition_of(entry)(*tensors, *numbers)

    tensors = [
        its.requires_grad_(on) for its, on in zip(passes.drawn(entry, shape, task.device), shape.trained, strict=True)
    ]
    fault = _fault(kernel, defined, tensors)
    costs: dict[str, Any] = {}
    if not (task.simulated or fault):
        versions = {"kernel": kernel, "inductor": defined}
        costs |= _costs({name: torch.compile(its, dynamic=False) for name, its in versions.items()}, tensors)
        costs["bytes_per_us"] = ceilings().bytes_per_us
        timer.refuse_a_shared_gpu()
    where = device_name(tensors[0].device), toolchain()
    return Measured(measurement=sealed(Measurement(entry.digest, *where, shape, layout, fault=fault, **costs)))


def _results(function: Callable[..., Any], tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    output = function(*tensors)
    seeded = torch.Generator(output.device).manual_seed(0)
    upstream = torch.randn(output.shape, generator=seeded, device=output.device, dtype=torch.bfloat16).to(output.dtype)
    return [output.detach(), *torch.autograd.grad(output, [each for each in tensors if each.requires_grad], upstream)]


def _fault(kernel: Callable[..., Any], defined: Callable[..., Any], tensors: list[torch.Tensor]) -> str:
    wider = torch.float64 if tensors[0].dtype is torch.float32 else torch.float32
    wide = [
        each.detach().to(wider).requires_grad_(each.requires_grad) if each.is_floating_point() else each
        for each in tensors
    ]
    exact, before = _results(defined, wide), [each.detach().clone() for each in tensors]
    for ours, plain, wanted in zip(_results(kernel, tensors), _results(defined, tensors), exact, strict=True):
        error, usual = (((each.to(wider) - wanted).norm() / wanted.norm()).item() for each in (ours, plain))
        if not error <= max(_ALLOWED * usual, torch.finfo(ours.dtype).eps, _LEAST_ALLOWED):
            return f"It is off by {error:.1e} from its definition, where PyTorch is off by {usual:.1e}."
    return "" if all(map(torch.equal, tensors, before)) else "It changes one of its inputs."


def _costs(versions: dict[str, Op], tensors: list[torch.Tensor]) -> dict[str, Cost]:
    trained = [each for each in tensors if each.requires_grad]
    calls: dict[str, Contender] = {
        name: partial(Call, its, tensors, [torch.randn_like(its(*tensors))], trained) for name, its in versions.items()
    }
    for call in [*calls.values()] * _WARM_UP:
        call().run()
    # In turns, and before the profiler has run, which slows every later launch.
    host_us = timer.time_on_host(calls, _TIMED, _SECONDS_ON_THE_HOST, _WARM_UP)
    return {name: _cost(call, median(host_us[name])) for name, call in calls.items()}


def _cost(call: Contender, host_us: float) -> Cost:
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    with timer.recording_the_gpu() as records:
        for _ in range(_TIMED):
            torch_internals.launch_a_tiny_kernel()
            call().run()
    return Cost(median(timer.between_markers(records)), host_us, torch.cuda.max_memory_allocated() - held)
