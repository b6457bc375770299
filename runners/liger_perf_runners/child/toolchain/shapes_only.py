"""Skips PyTorch's work on large tensors while a dry run only wants to see launches, sizes or typical values."""

import re
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_LARGE = 2**20
_SLOW_PRODUCT = 2**27
# These can make a large tensor of small ones.
_GROWING = re.compile(r"^new_|_backward|mm\.")


class ShapesOnly(TorchDispatchMode):
    """Results are allocated but never touched, so gigabytes cost neither time nor memory."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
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


class QuickProducts(TorchDispatchMode):
    """On a CPU, a large matrix product gives random values of the size that the real ones would have."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            left, right = args[-2:]
            if left.is_cpu and left.numel() * right.shape[1] > _SLOW_PRODUCT:
                sample = left[:8].float() @ right[:, :64].float()
                return (torch.randn(len(left), right.shape[1]) * sample.std() + sample.mean()).to(left.dtype)
        return func(*args, **kwargs or {})


def _like(tensor: torch.Tensor, device: str) -> torch.Tensor:
    made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    # Small results may decide a branch, and integers may be used as indices.
    is_an_index = not tensor.is_floating_point() and tensor.dtype is not torch.bool
    return made.zero_() if tensor.numel() < _LARGE or is_an_index else made
