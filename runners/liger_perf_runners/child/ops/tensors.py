"""From a call's real arguments to a case, and back."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch

from liger_perf_workflows.cases.case import Argument, Case, DtypeSpec, Parameter, TensorSpec, TupleSpec
from liger_perf_workflows.cases.weight_matrices import well_conditioned

_QUANTILES = 65
_SAMPLED = 16384
_KEPT_WHOLE = 64
# Large tensors repeat a pool of values. Its length is prime, so that no two rows line up.
_POOL = 1_048_573
_ALLOCATORS = (
    *((torch, name) for name in ("empty", "empty_like", "empty_strided")),
    *((torch.Tensor, name) for name in ("new_empty", "new_empty_strided")),
)


class Unrecordable(Exception):
    pass


def record_case(
    op: str, args: Sequence[Any], origin: str, declared: Iterable[inspect.Parameter] = (), given: Collection[str] = ()
) -> Case:
    parameters = [
        Parameter(
            name=each.name,
            is_required=each.default is each.empty,
            default=_default(each),
            was_omitted=each.name not in given,
            may_be_bool=each.annotation is each.empty or "bool" in str(each.annotation),
        )
        for each in declared
    ]
    case = Case(op=op, args=tuple(map(describe, args)), origin=origin, parameters=tuple(parameters))
    if not case.tensors or not case.main.elements:
        raise Unrecordable("the call has no tensor with anything in it")
    return case


def make_arguments(case: Case, device: str, filled: bool = True, seed: int = 0) -> list[Any]:
    """Unfilled, large float tensors keep whatever is in memory: enough for a call whose launches are skipped."""
    generator = torch.Generator(device).manual_seed(-seed)
    return [make(arg, device, generator, filled) for arg in well_conditioned(case).args]


def make_upstream(output: torch.Tensor, device: str, seed: int, filled: bool = True) -> torch.Tensor:
    """Not 1 and not uniform, since several ops skip work or hide faults then."""
    spec = TensorSpec(shape=tuple(output.shape), dtype=_name(output.dtype))
    upstream: torch.Tensor = make(spec, device, torch.Generator(device).manual_seed(seed + 1), filled)
    return upstream.fill_(0.75 + seed / 2) if output.numel() == 1 else upstream


@contextmanager
def new_memory_holds(value: float, also: Callable[[torch.Tensor], None] | None = None) -> Iterator[None]:
    """Fills what `torch.empty` returns, so that an element nobody wrote can't be right by luck."""

    def filling(allocate: Any) -> Any:
        def allocate_filled(*args: Any, **kwargs: Any) -> torch.Tensor:
            tensor: torch.Tensor = allocate(*args, **kwargs)
            tensor.detach().fill_(value if tensor.is_floating_point() else 0)
            if also:
                also(tensor)
            return tensor

        return allocate_filled

    with ExitStack() as stack:
        for owner, name in _ALLOCATORS:
            stack.enter_context(mock.patch.object(owner, name, filling(getattr(owner, name))))
        yield


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _default(parameter: inspect.Parameter) -> Argument:
    try:
        return None if parameter.default is parameter.empty else describe(parameter.default)
    except Unrecordable:
        return repr(parameter.default)


def describe(value: Any) -> Argument:
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        return _describe_tensor(value)
    if isinstance(value, torch.dtype):
        return DtypeSpec(dtype_name=_name(value))
    if value is None or type(value) in (bool, int, float, str):
        return value  # type: ignore[no-any-return]
    if hasattr(value, "_fields") and all(type(each) in (bool, int, float, str) for each in value):
        return TupleSpec(type_name=type(value).__name__, fields=tuple(value))
    if isinstance(value, list | tuple) and all(type(each) in (int, float) for each in value):
        return tuple(value)
    raise Unrecordable(f"an argument is a {type(value).__name__}")


def _describe_tensor(tensor: torch.Tensor) -> TensorSpec:
    order = None if tensor.is_contiguous() else tuple(sorted(range(tensor.dim()), key=lambda a: -tensor.stride()[a]))
    spec = TensorSpec(
        shape=tuple(tensor.shape), dtype=_name(tensor.dtype), requires_grad=tensor.requires_grad, order=order
    )
    if tensor.is_meta or not tensor.numel():
        return spec
    flat = (tensor.real if tensor.is_complex() else tensor).detach().reshape(-1)
    sample = flat[:: (len(flat) // _SAMPLED) | 1].double().cpu()
    ordered = sample[sample.isfinite()].sort().values.tolist()
    quantiles = [ordered[round(i * (len(ordered) - 1) / (_QUANTILES - 1))] for i in range(_QUANTILES) if ordered]
    whole = spec.is_integer and len(flat) <= _KEPT_WHOLE
    exact = tuple(flat.long().tolist()) if whole else ()
    if spec.is_integer and tensor.dim() and tensor.shape[-1] > 1:
        # A sample may miss the ends, which offsets and permutations have to keep.
        quantiles[0], quantiles[-1] = float(flat.long().min()), float(flat.long().max())
        in_order = tensor.long().sort().values
        ascending = tensor.dim() == 1 and torch.equal(in_order, tensor.long())
        spec = spec.model_copy(update={"unrepeated": bool(in_order.diff().all()), "ascending": ascending})
    return spec.model_copy(update={"quantiles": tuple(quantiles), "exact": exact})


def make(arg: Argument, device: str, generator: torch.Generator, filled: bool) -> Any:
    if isinstance(arg, DtypeSpec):
        return getattr(torch, arg.dtype_name)
    if not isinstance(arg, TensorSpec):
        return arg
    if arg.exact:
        return torch.tensor(arg.exact, device=device).to(getattr(torch, arg.dtype)).view(arg.shape)
    tensor = _drawn(arg, device, generator, filled)
    if arg.ascending and arg.quantiles and tensor.dim():
        tensor.copy_(tensor.long().sort().values)
        tensor[0], tensor[-1] = int(arg.quantiles[0]), int(arg.quantiles[-1])
    return tensor


def _drawn(arg: TensorSpec, device: str, generator: torch.Generator, filled: bool) -> torch.Tensor:
    dtype, order = getattr(torch, arg.dtype), arg.order or tuple(range(len(arg.shape)))
    if not arg.elements or (not filled and arg.is_float and arg.elements > _SAMPLED):
        return torch.empty_permuted(arg.shape, order, dtype=dtype, device=device)
    if (
        arg.unrepeated
        and arg.shape
        and arg.quantiles
        and 0 <= arg.quantiles[0] <= arg.quantiles[-1] + 1 - arg.shape[-1]
    ):
        return torch.empty_permuted(arg.shape, order, dtype=dtype, device=device).copy_(_unrepeated(arg, generator))
    draw = partial(_draw, arg, min(arg.elements, _POOL), device, generator)
    pool = (torch.complex(draw(), draw()) if dtype.is_complex else draw()).to(dtype)
    flat = torch.zeros(arg.elements, dtype=dtype, device=device)
    whole, rest = divmod(arg.elements, len(pool))
    flat[: whole * len(pool)].view(whole, -1).copy_(pool)
    flat[whole * len(pool) :] = pool[:rest]
    return flat.view([arg.shape[axis] for axis in order]).permute([order.index(axis) for axis in range(len(order))])


def _unrepeated(spec: TensorSpec, generator: torch.Generator) -> torch.Tensor:
    """Each row goes at most once round the recorded range, with a start and a step of its own."""
    least, span, length = int(spec.quantiles[0]), int(spec.quantiles[-1] - spec.quantiles[0]) + 1, spec.shape[-1]
    if len(spec.shape) == 1 and span < 2 * length:
        # Steps of 1 would only turn a permutation round.
        return least + torch.randperm(span, device=generator.device, generator=generator)[:length]
    start, step = (
        torch.randint(1, most + 1, (*spec.shape[:-1], 1), device=generator.device, generator=generator)
        for most in (span, span // length)
    )
    return least + (start + step * torch.arange(length, device=generator.device)) % span


def _draw(spec: TensorSpec, count: int, device: str, generator: torch.Generator) -> torch.Tensor:
    noise = torch.randn(count, device=device, generator=generator)
    if not spec.quantiles:
        return torch.zeros_like(noise) if spec.is_integer else noise
    quantiles = torch.tensor(spec.quantiles, device=device, dtype=torch.float64)
    place = torch.rand(count, device=device, generator=generator, dtype=torch.float64)
    if spec.is_integer:
        return quantiles[(place * len(quantiles)).long()]
    if spec.quantiles[0] == spec.quantiles[-1]:
        # A weight that is all ones would hide a kernel that ignores it.
        return spec.quantiles[0] + (0.25 if spec.requires_grad else 0.0) * noise
    place *= len(quantiles) - 1
    below = place.long()
    return torch.lerp(quantiles[below], quantiles[below + 1], place - below)
