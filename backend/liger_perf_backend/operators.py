"""A kernel as a pair of `torch.library` operators that change nothing that they are given."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

from liger_perf_backend.loading import definition_of
from liger_perf_backend.passes import (
    IGNORED_LABEL,
    UPSTREAM,
    Context,
    Tensors,
    classes_of,
    dtype_name,
    floored,
    run_backward,
    run_forward,
    sizes_of,
)
from liger_perf_backend.registry import Entry, Layout

Operator = Callable[[Tensors, Sequence[float]], Tensors]
_defined: dict[str, Operator] = {}


def operator_for(entry: Entry, layout: Layout) -> Operator:
    """Its first result is the output. Its name has a hash of all that it does, for the compiler's cache keys."""
    name = f"{entry.kernel}_{hashlib.sha256(repr([entry.digest, layout]).encode()).hexdigest()[:16]}"
    if name not in _defined:
        _defined[name] = _Pair(entry, layout).define(name)
    return _defined[name]


def _defined_as(name: str, parameters: str, run: Callable[..., Tensors], outlines: Callable[..., Tensors]) -> Any:
    """`custom_op` would wrap each call in checks that take longer than a narrow kernel."""
    torch.library.define(f"liger_perf::{name}", f"{parameters} -> Tensor[]")
    torch.library.impl(f"liger_perf::{name}", "default", run)
    torch.library.register_fake(f"liger_perf::{name}", outlines)
    return getattr(torch.ops.liger_perf, name).default


class _Pair:
    def __init__(self, entry: Entry, layout: Layout) -> None:
        self._entry, self._layout = entry, layout
        # What forward notes for backward, such as a block's size. It follows from the sizes and the numbers alone.
        self._notes: dict[tuple[float, ...], tuple[dict[str, Any], int]] = {}
        self._kept = [each for each in dict.fromkeys(layout.saved) if each is not None]

    def define(self, name: str) -> Operator:
        forward = _defined_as(name, "(Tensor[] tensors, float[] numbers)", self._forward, self._forward_outlines)
        # The dtypes are words, since an older torch hands a list of them on as integers.
        parameters = "(Tensor upstream, Tensor[] kept, SymInt[] sizes, str dtypes, float[] numbers)"
        backward = _defined_as(f"{name}_backward", parameters, self._backward, self._backward_outlines)

        def differentiate(ctx: Any, gradients: Tensors) -> tuple[Any, ...]:
            found = iter(backward(gradients[0], list(ctx.saved_tensors), ctx.sizes, ctx.dtypes, ctx.numbers))
            # Autograd takes an empty list for one of tensors.
            return [
                None if each in self._entry.integers else next(found) for each in self._entry.tensors
            ], None if ctx.numbers else []

        torch.library.register_autograd(forward, differentiate, setup_context=self._keep)
        return cast(Operator, forward)

    def _keep(self, ctx: Any, inputs: tuple[Tensors, list[float]], output: Tensors) -> None:
        tensors, ctx.numbers = inputs
        given = dict(zip(self._entry.tensors, tensors, strict=True))
        ctx.save_for_backward(*(given[each] if isinstance(each, str) else output[each] for each in self._kept))
        ctx.mark_non_differentiable(*output[1:])
        ctx.sizes = list(self._sizes(tensors).values())
        ctx.dtypes = " ".join(dtype_name(each.dtype) for each in tensors)

    def _forward(self, tensors: Tensors, numbers: list[float]) -> Tensors:
        self._check_labels(tensors, numbers)
        layout, pairs = self._layout, zip(self._entry.tensors, tensors, strict=True)
        given = [self._prepared(name, its, layout.spoilt_by_forward) for name, its in pairs]
        output, context, results = run_forward(self._entry, given, numbers)
        made = {0: output} | {
            key: its
            for key, its in zip(layout.saved, context.saved_tensors, strict=True)
            if isinstance(key, int) and key and its is not None
        }
        del context.saved_tensors
        self._notes[(*self._sizes(tensors).values(), *numbers)] = vars(context), results
        return _apart_from(list(made.values()), tensors)

    def _prepared(self, key: str | int, tensor: torch.Tensor, spoilt: Sequence[str | int]) -> torch.Tensor:
        if key in self._layout.floored:
            return floored(tensor)
        return _own(tensor) if key in spoilt else tensor.contiguous()

    def _check_labels(self, tensors: Tensors, numbers: list[float]) -> None:
        """A kernel would reach outside its row. The definition raises as the model's own code would."""
        for labels in (each for each in tensors if not each.is_floating_point()):
            classes = classes_of(self._sizes(tensors))
            if (((labels < 0) | (labels >= classes)) & (labels != IGNORED_LABEL)).any():
                definition_of(self._entry)(*tensors, *numbers)

    def _backward(
        self, upstream: torch.Tensor, kept: Tensors, sizes: list[int], dtypes: str, numbers: list[float]
    ) -> Tensors:
        held = dict(zip([UPSTREAM, *self._kept], [upstream, *kept], strict=True))
        held = {key: self._prepared(key, its, self._layout.spoilt_by_backward) for key, its in held.items()}
        (notes, results), context = self._notes[(*sizes, *numbers)], Context(())
        vars(context).update(
            notes, saved_tensors=tuple(None if each is None else held[each] for each in self._layout.saved)
        )
        gradients = run_backward(self._entry, context, held[UPSTREAM], results)
        outlines = zip(gradients, self._gradient_outlines(sizes, dtypes), strict=True)
        return _apart_from([_fitted(its, *outline) for its, outline in outlines], [upstream, *kept])

    def _forward_outlines(self, tensors: Tensors, numbers: list[float]) -> Tensors:
        sizes = self._sizes(tensors)
        return [
            tensors[0].new_empty(sizes_of(axes, sizes), dtype=getattr(torch, dtype))
            for axes, dtype in self._layout.made
        ]

    def _backward_outlines(
        self, upstream: torch.Tensor, kept: Tensors, sizes: list[int], dtypes: str, numbers: list[float]
    ) -> Tensors:
        return [upstream.new_empty(shape, dtype=dtype) for shape, dtype in self._gradient_outlines(sizes, dtypes)]

    def _gradient_outlines(self, sizes: list[int], dtypes: str) -> list[tuple[list[int], torch.dtype]]:
        entry = self._entry
        names = dict.fromkeys(each for axes in entry.tensors.values() for each in axes if isinstance(each, str))
        named, pairs = dict(zip(names, sizes, strict=True)), zip(entry.tensors.items(), dtypes.split(), strict=True)
        return [
            (sizes_of(axes, named), getattr(torch, dtype))
            for (name, axes), dtype in pairs
            if name not in entry.integers
        ]

    def _sizes(self, tensors: Tensors) -> dict[str, Any]:
        pairs = zip(self._entry.tensors.values(), tensors, strict=True)
        return {
            name: size
            for axes, its in pairs
            for name, size in zip(axes, its.shape, strict=True)
            if isinstance(name, str)
        }


def _own(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _fitted(tensor: torch.Tensor, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    return tensor if (list(tensor.shape), tensor.dtype) == (shape, dtype) else tensor.reshape(shape).to(dtype)


def _apart_from(results: Tensors, given: Tensors) -> Tensors:
    """An operator's results may share memory with nothing, and have to be laid out as it has promised."""
    taken, apart = {each.untyped_storage().data_ptr() for each in given}, []
    for each in results:
        is_shared = each.untyped_storage().data_ptr() in taken or each.storage_offset()
        apart.append(_own(each.detach()) if is_shared else each.detach().contiguous())
        taken.add(apart[-1].untyped_storage().data_ptr())
    return apart
