"""One checked run of a case: its results by name, and what else it did."""

import gc
import math
import weakref
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from liger_perf_runners.child.ops.calls import Call, Op, differentiable, op_of
from liger_perf_runners.child.ops.tensor_errors import errors, same_non_finite
from liger_perf_runners.child.ops.tensors import make_arguments, new_memory_holds
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain import torch_internals
from liger_perf_runners.child.toolchain.autotuning import untuned
from liger_perf_runners.child.toolchain.interpreter import interpreting
from liger_perf_runners.child.toolchain.interpreter_hooks import interpreter_within_bounds, interpreting_few_programs
from liger_perf_runners.child.toolchain.launch_hooks import skipping_launches
from liger_perf_runners.child.verification.playing.memory_checks import NarrowOffsets, add_canary
from liger_perf_runners.child.verification.playing.messages import Habits, Outline
from liger_perf_runners.child.verification.playing.session import Change, Session, same_bits
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.cases.twist import Twist
from liger_perf_workflows.lab.experiments import Errors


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
    version: Version | Op,
    device: str,
    change: Change = lambda value: value,
    like: list[torch.Tensor] | None = None,
    after_decoy: bool = False,
    poison: float = math.nan,
) -> Run:
    """`like` is as in `Session`. A decoy is a call on other values in the very same tensors."""
    op = op_of(case, version) if isinstance(version, Version) else version
    session = Session(case, op, device, change, like, offsets=NarrowOffsets.on(case) if like is None else None)
    args = session.arguments()
    with ExitStack() as checks:
        # One configuration is enough for a reference, and saves compiling the others.
        checks.enter_context(untuned(case.label if like is None else ""))
        if interpreting():
            checks.enter_context(interpreter_within_bounds())
            checks.enter_context(interpreting_few_programs())
        if not case.is_compiled or like is not None:
            # Some ops compile themselves, which would take seconds for each case.
            checks.enter_context(torch.compiler.set_stance("force_eager"))
            checks.enter_context(new_memory_holds(poison, None if case.is_huge else add_canary))
        if after_decoy or (case.has(Twist.UPDATED) and like is None):
            decoy = Session(case, op, device, change, like)
            decoy.play(used := decoy.arguments(seed=1))
            for old, wanted in zip(used, args, strict=True):
                if torch.is_tensor(old):
                    old.data.copy_(wanted)
            args = used
        session.play(args)
    return Run(session.tensors, session.habits(), session.output_types, session.impostors)


def rehearse(case: Case, version: Version, device: str, change: Change, like: list[torch.Tensor] | None) -> Session:
    """For a caller that skips the launches, and only wants to see them."""
    session = Session(case.without(Twist.COMPILED), op_of(case, version), device, change, like, filled=False)
    with untuned(case.label if like is None else ""), torch.compiler.set_stance("force_eager"):
        session.play(session.arguments())
    return session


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
        streams = len({event.device_resource_id() for event in torch_internals.gpu_events(session)})
    seen = {"without_triton": without_triton, "streams": streams, "retained": retained(case, version, device)}
    return first.habits.model_copy(update=seen)


def retained(case: Case, version: Version, device: str) -> set[str]:
    """The inputs and outputs whose memory outlives a call, in a cache or until the cycle collector runs."""
    # Triton's interpreter makes cycles of its own.
    with skipping_launches() if interpreting() else nullcontext(), new_memory_holds(0), untuned(case.label):
        gc.disable()
        try:
            return {name for name, storage in _storages_of_a_call(case, version, device).items() if storage()}
        except Exception:
            return set()
        finally:
            gc.enable()


def _storages_of_a_call(case: Case, version: Version, device: str) -> dict[str, Callable[[], object]]:
    args = make_arguments(case, device)
    with torch.compiler.set_stance("force_eager"):
        (call := Call(op_of(case, version), args, [], differentiable(case, args))).forward()
        call.upstream = [torch.ones_like(each) for each in call.outputs if each.requires_grad]
        call.backward()
    named = {f"`{case.name_of(index)}`": arg for index, arg in enumerate(args) if torch.is_tensor(arg)}
    named |= {f"output {index}": each for index, each in enumerate(call.outputs)}
    return {name: weakref.ref(each.untyped_storage()) for name, each in named.items()}


def outlines(tensors: dict[str, torch.Tensor]) -> dict[str, Outline]:
    return {name: Outline(shape=tuple(each.shape), dtype=str(each.dtype)) for name, each in tensors.items()}


def empty_like(outline: Outline, device: str) -> torch.Tensor:
    return torch.empty(outline.shape, dtype=getattr(torch, outline.dtype.removeprefix("torch.")), device=device)
