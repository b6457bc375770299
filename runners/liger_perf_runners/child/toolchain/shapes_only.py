"""Skips PyTorch's work on large tensors while a dry run only wants to see launches, sizes or typical values."""

import re
from typing import Any
from weakref import WeakSet

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from liger_perf_workflows.record import Refusal

_LARGE = 2**20
_SLOW_PRODUCT = 2**27
# These can make a large tensor of small ones.
_GROWING = re.compile(r"^new_|_backward|mm\.")


class ShapesOnly(TorchDispatchMode):
    """Results are allocated but never touched, so gigabytes cost neither time nor memory."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self._result(func, args, kwargs or {})
        # The host may read a size from it: leftover bytes could ask for gigabytes, and 0 would skip launches.
        return result.fill_(1) if _is_unwritten(func, result) else result

    def _result(self, func: Any, args: Any, kwargs: Any) -> Any:
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        are_small = all(each.numel() < _LARGE for each in tensors)
        may_grow = not tensors or bool(_GROWING.search(func.__name__))
        if func.is_view or (are_small and (func._schema.is_mutable or not may_grow)):
            return func(*args, **kwargs)
        if func._schema.is_mutable:
            return kwargs.get("out", args[0])
        meta_args, meta_kwargs = tree_map_only(torch.Tensor, lambda each: _like(each, "meta"), (args, kwargs))
        try:
            shapes = func(*meta_args, **meta_kwargs | ({"device": "meta"} if "device" in kwargs else {}))
        except (NotImplementedError, RuntimeError):
            # The result depends on values.
            return func(*args, **kwargs)
        if are_small and all(each.numel() < _LARGE for each in tree_leaves(shapes) if torch.is_tensor(each)):
            return func(*args, **kwargs)
        return tree_map_only(torch.Tensor, lambda each: _like(each, "cpu"), shapes)


class KnownSizesOnly(ShapesOnly):
    """For counting with launches skipped: refuses an integer that only a launch would have written."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._unknown = WeakSet[torch.UntypedStorage]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        read = tree_leaves(args[1:] if func._schema.is_mutable else args)
        is_unknown = any(each.untyped_storage() in self._unknown for each in read if _is_integer(each))
        if is_unknown and func is torch.ops.aten._local_scalar_dense.default:
            raise Refusal("A dry run can't count this op, since one of its Triton kernels computes a size. Use a GPU.")
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if _is_unwritten(func, result) or (is_unknown and _is_integer(result)):
            self._unknown.add(result.untyped_storage())
        elif _is_integer(result) and func._schema.is_mutable:
            self._unknown.discard(result.untyped_storage())
        return result


class QuickProducts(TorchDispatchMode):
    """On a CPU, a large matrix product gives random values of the size that the real ones would have."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            left, right = args[-2:]
            if left.is_cpu and left.numel() * right.shape[1] > _SLOW_PRODUCT:
                sample = left[:8].float() @ right[:, :64].float()
                return (torch.randn(len(left), right.shape[1]) * sample.std() + sample.mean()).to(left.dtype)
        return func(*args, **kwargs or {})


def _is_integer(value: Any) -> bool:
    return torch.is_tensor(value) and value.dtype in (torch.int32, torch.int64)


def _is_unwritten(func: Any, result: Any) -> bool:
    return _is_integer(result) and "empty" in func.__name__


def _like(tensor: torch.Tensor, device: str) -> torch.Tensor:
    made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    # Small results may decide a branch, and integers may be used as indices.
    is_an_index = not tensor.is_floating_point() and tensor.dtype is not torch.bool
    return made.zero_() if tensor.numel() < _LARGE or is_an_index else made
