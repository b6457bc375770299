"""Runs a part of a model and a replacement on the same calls, and says whether they agree."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from liger_perf_runners.child.model_parts.recording import Call
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.child.toolchain.interpreter import interpreting
from liger_perf_runners.child.toolchain.torch_internals import tree_leaves, tree_map
from liger_perf_workflows.cases.model_parts import Replacement
from liger_perf_workflows.patching.templates import file_of

# An epsilon shows only in small values, and a clamp only in large ones.
_SCALES = (1.0, 1e-3, 30.0)
_ALLOWED, _ALLOWED_IN_HALF = 2e-5, 3e-2
Function = Callable[..., Any]


@dataclass(frozen=True)
class Finding:
    # The largest relative error in fp32, of outputs and gradients.
    error: float
    failure: str = ""
    # The share of its outputs in 16 bits that are the very same.
    same_in_half: float = 0.0

    @property
    def agrees(self) -> bool:
        return self.error <= _ALLOWED and not self.failure


def compiled(replacement: Replacement) -> Function:
    exec(file_of([replacement]), scope := {"__name__": __name__})
    function: Function = scope[replacement.name]  # type: ignore[assignment]
    return function


def half() -> torch.dtype:
    return torch.float16 if interpreting() else torch.bfloat16


def compare(original: Function, replacement: Replacement, calls: list[Call]) -> Finding:
    """It stops at the first difference."""
    worst = 0.0
    try:
        function = compiled(replacement)
        probes = [(calls[0], 1.0, False), *((call, scale, True) for call in calls for scale in _SCALES)]
        for call, scale, with_gradients in probes:
            if (wanted := _attempt(original, call, scale, torch.float32, with_gradients)) is not None:
                worst = max(worst, _error(run(function, call, scale, torch.float32, with_gradients), wanted))
            if worst > _ALLOWED:
                return Finding(worst)
        if (wanted := _attempt(original, calls[0], 1.0, half(), False)) is None:
            return Finding(worst)
        if _error(got := run(function, calls[0], 1.0, half(), False), wanted) > _ALLOWED_IN_HALF:
            return Finding(worst, "In 16 bits it gives other values, or another dtype.")
        return Finding(worst, same_in_half=(got[0] == wanted[0]).float().mean().item())
    except ImportError:
        return Finding(math.inf, "This checkout lacks it.")
    except Exception as error:
        return Finding(math.inf, f"It raises {describe(error)}")


def is_a_norm(call: Call) -> bool:
    """It has only small weights, and the sign of its input matters, but hardly its size."""
    if any(each.numel() > call.args[0].numel() for each in call.module.parameters()) or list(call.module.children()):
        return False
    forward = type(call.module).forward
    large, larger, negated = (_attempt(forward, call, scale, torch.float32, False) for scale in (30.0, 300.0, -30.0))
    if not (large and larger and negated) or large[0].shape != call.args[0].shape:
        return False
    return _error(large, larger) < _ALLOWED_IN_HALF < _error(large, negated)


def run(function: Function, call: Call, scale: float, dtype: torch.dtype, with_gradients: bool) -> list[torch.Tensor]:
    """Its outputs, and then the gradients of its inputs and weights."""
    module = call.module and copy.deepcopy(
        call.module, {id(its): its for its in [getattr(call.module, "config", None)]}
    ).to(dtype)
    leaves = list(module.parameters()) if module is not None else []
    first = next(filter(torch.is_tensor, tree_leaves((call.args, call.kwargs))))

    def fresh(value: Any) -> Any:
        if not (torch.is_tensor(value) and value.is_floating_point()):
            return value
        leaf = (value.detach() * (scale if value is first else 1)).to(dtype).requires_grad_(value.requires_grad)
        leaves.extend([leaf] * leaf.requires_grad)
        # Liger's ops may write over their inputs.
        return leaf.clone()

    args, kwargs = tree_map(fresh, (call.args, call.kwargs))
    torch.manual_seed(0)
    result = function(*[module] * (module is not None), *args, **kwargs)
    outputs = [each for each in tree_leaves(result) if torch.is_tensor(each)]
    kept, ends = [each.detach().clone() for each in outputs], [each for each in outputs if each.requires_grad]
    if not (with_gradients and ends):
        return kept
    upstream = [torch.randn(each.shape, dtype=each.dtype, device=each.device) for each in ends]
    return [*kept, *torch.autograd.grad(ends, leaves, upstream, materialize_grads=True)]


def _attempt(original: Function, call: Call, *way: Any) -> list[torch.Tensor] | None:
    """None if the model's own code fails so."""
    if way not in call.results:
        try:
            call.results[way] = run(original, call, *way)
        except Exception:
            call.results[way] = None
    return call.results[way]


def _error(got: list[torch.Tensor], wanted: list[torch.Tensor]) -> float:
    if [(each.shape, each.dtype) for each in got] != [(each.shape, each.dtype) for each in wanted]:
        return math.inf
    errors = ((a.double() - b.double()).norm() / (b.double().norm() + 1e-30) for a, b in zip(got, wanted, strict=True))
    return max(float(each.nan_to_num(math.inf)) for each in errors)
