"""One checked call of a version: its results by name, and what else it did."""

import inspect
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from liger_perf_runners.worker.autotuning import untuned
from liger_perf_runners.worker.calls import Call, differentiable, on_copies, op_of
from liger_perf_runners.worker.interpreter import interpreting
from liger_perf_runners.worker.judging.errors import errors, same_non_finite
from liger_perf_runners.worker.judging.memory_checks import add_guard, guard_is_broken, interpreter_within_bounds
from liger_perf_runners.worker.judging.messages import Habits
from liger_perf_runners.worker.launches import skipping_launches
from liger_perf_runners.worker.tensors import laid_out, make_arguments, make_upstream, new_memory_holds
from liger_perf_runners.worker.versions import Version
from liger_perf_workflows.cases import Case, Twist
from liger_perf_workflows.experiments import Errors

UPSTREAM = "the upstream gradient"
# Well above what the order of atomic additions can do.
_SPOILED = 0.05

# Changes an argument or an upstream gradient before the call.
Change = Callable[[Any], Any]


@dataclass(frozen=True)
class Run:
    tensors: dict[str, torch.Tensor]
    habits: Habits
    # The outputs that take an upstream gradient, with no memory behind them.
    output_types: list[torch.Tensor]
    # Results that are not plain tensors.
    impostors: list[str]


def run(
    case: Case,
    version: Version,
    device: str,
    change: Change | None = None,
    like: Run | None = None,
    args: list[Any] | None = None,
    twice: bool = False,
    poison: float = math.nan,
) -> Run:
    """With `like`, upstream gradients are made for that run's outputs, so that they hold the same values."""
    change = change or (lambda value: laid_out(value, case.twist))
    args = args or [change(arg) for arg in make_arguments(case, device)]
    op = op_of(case, version)
    compiled = case.twist is Twist.COMPILED
    call = Call(torch.compile(on_copies(op), dynamic=False) if compiled else op, args, [], [])
    names = _argument_names(case, version)
    given = {names[index]: arg for index, arg in enumerate(args) if torch.is_tensor(arg)}
    before = _remember(case, given)
    call.leaves = differentiable(case, args)
    with ExitStack() as checks:
        # One configuration is enough for a reference, and saves compiling the others.
        checks.enter_context(untuned("" if like else case.label))
        if interpreting():
            checks.enter_context(interpreter_within_bounds())
        if not compiled:
            checks.enter_context(new_memory_holds(poison, None if case.is_huge else add_guard))
        call.forward()
        results = {f"output {index}": output for index, output in enumerate(call.outputs)}
        # Backward may reuse an output's memory.
        tensors = {name: output.detach().clone() for name, output in results.items()}
        types = [torch.empty_like(each, device="meta") for each in call.outputs if each.requires_grad]
        call.upstream = [
            change(make_upstream(each, device, seed, unit=case.twist is Twist.UNIT_UPSTREAM))
            for seed, each in enumerate(like.output_types if like else types)
        ]
        upstream = {f"{UPSTREAM}{f' {n}' if n else ''}": each for n, each in enumerate(call.upstream)}
        before |= _remember(case, upstream)
        if twice:
            outputs = [output for output in call.outputs if output.requires_grad]
            copies = [each.clone() for each in call.upstream]
            torch.autograd.grad(outputs, call.leaves, copies, retain_graph=True, allow_unused=True)
        call.backward()
    by_identity = {id(tensor): name for name, tensor in given.items()}
    for leaf, gradient in zip(call.leaves, call.gradients, strict=False):
        if gradient is not None:
            name = f"the gradient of {by_identity[id(leaf)]}"
            tensors[name] = results[name] = gradient
    given |= upstream
    habits = Habits(
        differentiable={f"output {index}" for index, output in enumerate(call.outputs) if output.requires_grad},
        overwritten={name for name, copy in before.items() if not same_bits(given[name], copy)},
        overrun={name for name, tensor in (given | results).items() if guard_is_broken(tensor)},
    )
    return Run(tensors, habits, types, [name for name, each in results.items() if type(each) is not torch.Tensor])


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and bool(((first == second) | (first.isnan() & second.isnan())).all())


def differing(first: Run, second: Run) -> set[str]:
    return {name for name, each in first.tensors.items() if not same_bits(each, second.tensors.get(name, each[None]))}


def spreads(first: Run, second: Run, names: set[str]) -> dict[str, Errors]:
    """Leaves out a result that differs by more than its finite values."""
    pairs = {name: (second.tensors.get(name), first.tensors[name]) for name in names}
    return {
        name: errors(again, each)
        for name, (again, each) in pairs.items()
        if again is not None and again.shape == each.shape and same_non_finite(again, each)
    }


def closer_look(case: Case, version: Version, device: str, first: Run) -> Habits:
    """`first`'s habits, with those that take runs of their own to see."""
    try:
        with skipping_launches():
            unchanged = first.tensors.keys() - differing(first, run(case, version, device))
    except torch.OutOfMemoryError:
        raise
    except Exception:
        unchanged = set()
    # Small gradients, such as a bias's, are often a PyTorch sum, and a result of zeros or NaN tells nothing.
    large = {name for name, each in first.tensors.items() if "output" in name or each.numel() >= case.main.elements}
    without_triton = {name for name in unchanged & large if first.tensors[name].nan_to_num().any()}
    streams = 0
    if device == "cuda":
        session: Any = profile(activities=[ProfilerActivity.CUDA])
        # On the thread of the run above: cuDNN sets each new thread up on streams of its own.
        with session, torch.autograd.set_multithreading_enabled(False):
            run(case, version, device)
            torch.cuda.synchronize()
        events = session.profiler.kineto_results.events()
        streams = len({event.device_resource_id() for event in events if event.device_type().name == "CUDA"})
    seen = {"without_triton": without_triton, "streams": streams, "spoils_graph": _spoils(case, version, device, first)}
    return first.habits.model_copy(update=seen)


def in_words(tensor: torch.Tensor) -> str:
    return f"{tuple(tensor.shape)} {tensor.dtype}"


def _spoils(case: Case, version: Version, device: str, first: Run) -> bool:
    try:
        second = run(case, version, device, twice=True).tensors
        largest = max(first.tensors, key=lambda name: ("gradient" in name, first.tensors[name].numel()))
        return errors(second[largest], first.tensors[largest]).mean > _SPOILED
    except torch.OutOfMemoryError:
        raise
    except Exception:
        return True


def _remember(case: Case, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    if case.is_huge:
        return {}
    for tensor in tensors.values():
        add_guard(tensor)
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def _argument_names(case: Case, version: Version) -> list[str]:
    declared = list(inspect.signature(getattr(version.module, case.op).forward).parameters)
    names = dict(enumerate(declared[declared[:1] == ["ctx"] :]))
    return [f"`{names.get(index, index)}`" for index in range(len(case.args))]
