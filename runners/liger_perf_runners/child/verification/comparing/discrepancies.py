"""Holds the variant's results against what the original leads one to expect."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from liger_perf_runners.child.ops.tensor_errors import errors
from liger_perf_runners.child.verification.comparing.expectation import Expectation
from liger_perf_runners.child.verification.playing import runs
from liger_perf_runners.child.verification.playing.messages import Answer, Habits
from liger_perf_runners.child.verification.playing.session import same_bits
from liger_perf_workflows.judging.tolerance import excesses
from liger_perf_workflows.lab.experiments import TensorCheck


@dataclass
class Discrepancies:
    tensors: list[TensorCheck] = field(default_factory=list)
    # By name: how a result differs, beyond what a tolerance could excuse.
    mismatches: dict[str, str] = field(default_factory=dict)

    def add(self, expectation: Expectation, name: str, actual: torch.Tensor) -> None:
        if name in expectation.garbage:
            return
        is_the_same = same_bits(actual, expectation.original.tensors[name])
        if fault := not is_the_same and expectation.non_finite_fault(name, actual):
            self.mismatches[name] = fault
        check = TensorCheck(
            name=name,
            elements=actual.numel(),
            epsilon=epsilon_of(actual),
            original=expectation.own_errors[name],
            variant=expectation.own_errors[name] if is_the_same else errors(actual, expectation.reference[name]),
        )
        if excesses(check, expectation.case):
            check = check.model_copy(update={"original": expectation.widest_error(name)})
        if excesses(check, expectation.case) and name in expectation.exactly_divided:
            check = check.model_copy(update={"variant": errors(actual, expectation.exactly_divided[name])})
        self.tensors.append(check)


def epsilon_of(tensor: torch.Tensor) -> float:
    return torch.finfo(tensor.dtype).eps if tensor.is_floating_point() or tensor.is_complex() else 0


def other_outlines(answer: Answer, expectation: Expectation) -> dict[str, str]:
    """By name: the results that are missing, new, or of another shape or dtype."""
    wanted, found = runs.outlines(expectation.original.tensors), {}
    for name in sorted(answer.habits.differentiable ^ expectation.habits.differentiable):
        found[name] = f"{name} {'now' if name in answer.habits.differentiable else 'no longer'} takes a gradient"
    for name in sorted(answer.tensors.keys() ^ wanted.keys()):
        found.setdefault(name, f"{name} is {'missing' if name in wanted else 'new'}")
    for name in sorted(name for name in answer.tensors.keys() & wanted.keys() if answer.tensors[name] != wanted[name]):
        found.setdefault(name, f"{name} is {answer.tensors[name]}, not {wanted[name]}")
    return found


def new_habits(variant: Habits, expectation: Expectation) -> Iterator[str]:
    original = expectation.habits
    for name in sorted(variant.overwritten - original.overwritten) if not expectation.refuses_again else ():
        after = ", after handing it out" * (name in expectation.original.tensors)
        yield f"it overwrites {name}{after}, which the original leaves alone"
    for name in sorted(variant.overrun):
        yield f"it writes past the end of {name}"
    for name in sorted(variant.without_triton - original.without_triton):
        yield f"{name} comes from PyTorch, not from a Triton kernel"
    if kept := sorted(variant.retained) * (not original.retained):
        yield f"it keeps {kept[0]} in memory after backward, by a cache or a cycle of references"
    yield from map(stashing, sorted(variant.stashed - original.stashed))
    if variant.streams > max(original.streams, 1):
        yield "it works on a second CUDA stream"


def stashing(name: str) -> str:
    return f"it keeps a tensor as `ctx.{name}`, where only `save_for_backward` lets PyTorch free it and notice a write"


def doubts(variant: Habits, original: Habits) -> Iterator[str]:
    for which in sorted(variant.narrow_offsets - original.narrow_offsets):
        yield f"its {which} finds rows with 32-bit offsets, and it takes a GPU to judge that past 2³¹ elements"
