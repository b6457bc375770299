"""From a call's real arguments to a case, and back."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from liger_perf_workflows.cases import Argument, Case, DtypeSpec, TensorSpec

_QUANTILES = 65
_SAMPLED = 16384
_KEPT_WHOLE = 64
# Large tensors repeat a pool of values. Its length is prime, so that no two rows line up.
_POOL = 1_048_573


class Unrecordable(Exception):
    pass


def record_case(op: str, args: Sequence[Any], origin: str) -> Case:
    case = Case(op=op, args=tuple(map(_describe, args)), origin=origin)
    if not case.tensors or not case.main.elements:
        raise Unrecordable("the call has no tensor with anything in it")
    return case


def make_arguments(case: Case, device: str, filled: bool = True) -> list[Any]:
    """Unfilled, large float tensors keep whatever is in memory: enough for a call whose launches are skipped."""
    generator = torch.Generator(device).manual_seed(0)
    return [_make(arg, device, generator, filled) for arg in case.args]


def make_upstream(output: torch.Tensor, seed: int, filled: bool = True) -> torch.Tensor:
    """Never 1 and never uniform, since several ops skip work or hide faults then."""
    spec = TensorSpec(shape=tuple(output.shape), dtype=_name(output.dtype))
    generator = torch.Generator(output.device).manual_seed(seed + 1)
    upstream: torch.Tensor = _make(spec, str(output.device), generator, filled)
    return upstream.fill_(0.75) if output.numel() == 1 else upstream


@contextmanager
def new_memory_holds(value: float) -> Iterator[None]:
    """Fills what `torch.empty` returns, so that an element nobody wrote can't be right by luck."""

    def filling(allocate: Any) -> Any:
        def allocate_filled(*args: Any, **kwargs: Any) -> torch.Tensor:
            tensor: torch.Tensor = allocate(*args, **kwargs)
            tensor.detach().fill_(value if tensor.is_floating_point() else 0)
            return tensor

        return allocate_filled

    with ExitStack() as stack:
        for owner, name in ((torch, "empty"), (torch, "empty_like"), (torch.Tensor, "new_empty")):
            stack.enter_context(mock.patch.object(owner, name, filling(getattr(owner, name))))
        yield


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _describe(value: Any) -> Argument:
    if type(value) in (torch.Tensor, torch.nn.Parameter) and not value.is_complex():
        return _describe_tensor(value)
    if isinstance(value, torch.dtype):
        return DtypeSpec(dtype_name=_name(value))
    if value is None or type(value) in (bool, int, float, str):
        return value  # type: ignore[no-any-return]
    if isinstance(value, list | tuple) and all(type(each) in (int, float) for each in value):
        return tuple(value)
    raise Unrecordable(f"an argument is a {'complex tensor' if torch.is_tensor(value) else type(value).__name__}")


def _describe_tensor(tensor: torch.Tensor) -> TensorSpec:
    order = None if tensor.is_contiguous() else tuple(sorted(range(tensor.dim()), key=lambda a: -tensor.stride()[a]))
    spec = TensorSpec(
        shape=tuple(tensor.shape), dtype=_name(tensor.dtype), requires_grad=tensor.requires_grad, order=order
    )
    if tensor.is_meta or not tensor.numel():
        return spec
    flat = tensor.detach().reshape(-1)
    sample = flat[:: (len(flat) // _SAMPLED) | 1].double().cpu()
    ordered = sample[sample.isfinite()].sort().values.tolist()
    quantiles = [ordered[round(i * (len(ordered) - 1) / (_QUANTILES - 1))] for i in range(_QUANTILES) if ordered]
    whole = not tensor.is_floating_point() and len(flat) <= _KEPT_WHOLE
    exact = tuple(flat.long().tolist()) if whole else ()
    return spec.model_copy(update={"quantiles": tuple(quantiles), "exact": exact})


def _make(arg: Argument, device: str, generator: torch.Generator, filled: bool) -> Any:
    if isinstance(arg, DtypeSpec):
        return getattr(torch, arg.dtype_name)
    if not isinstance(arg, TensorSpec):
        return arg
    dtype, order = getattr(torch, arg.dtype), arg.order or tuple(range(len(arg.shape)))
    if arg.exact:
        return torch.tensor(arg.exact, device=device).to(dtype).view(arg.shape)
    if not arg.elements or (not filled and arg.is_float and arg.elements > _SAMPLED):
        return torch.empty_permuted(arg.shape, order, dtype=dtype, device=device)
    pool = _draw(arg, min(arg.elements, _POOL), device, generator).to(dtype)
    flat = pool.repeat(-(-arg.elements // len(pool)))[: arg.elements]
    return flat.view([arg.shape[axis] for axis in order]).permute([order.index(axis) for axis in range(len(order))])


def _draw(spec: TensorSpec, count: int, device: str, generator: torch.Generator) -> torch.Tensor:
    noise = torch.randn(count, device=device, generator=generator)
    if not spec.quantiles:
        return noise if spec.is_float else torch.zeros_like(noise)
    quantiles = torch.tensor(spec.quantiles, device=device, dtype=torch.float64)
    place = torch.rand(count, device=device, generator=generator, dtype=torch.float64)
    if not spec.is_float:
        return quantiles[(place * len(quantiles)).long()]
    if spec.quantiles[0] == spec.quantiles[-1]:
        # A weight that is all ones would hide a kernel that ignores it.
        return spec.quantiles[0] + (0.25 if spec.requires_grad else 0.0) * noise
    place *= len(quantiles) - 1
    below = place.long()
    return torch.lerp(quantiles[below], quantiles[below + 1], place - below)
