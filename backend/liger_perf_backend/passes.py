"""Runs a kernel's forward and backward by hand, and learns what they keep and what they write over."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from liger_perf_backend.loading import definition_of, function_of
from liger_perf_backend.registry import ROWS, WIDTH, Axes, Entry, Layout, Shape

UPSTREAM = "upstream"
IGNORED_LABEL = -100
# One label in so many is drawn as ignored.
_SELDOM, _OFTEN = 5, 2
Tensors = list[torch.Tensor]


class UnfitError(Exception):
    """Says why a kernel can't be made an operator, as a sentence."""


class Context:
    """In place of autograd's."""

    def __init__(self, needs_input_grad: Sequence[bool]) -> None:
        self.needs_input_grad = tuple(needs_input_grad)
        self.saved_tensors: Sequence[torch.Tensor | None] = ()

    def save_for_backward(self, *tensors: torch.Tensor | None) -> None:
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *tensors: torch.Tensor) -> None:
        """Only the first output is used."""

    def set_materialize_grads(self, value: bool) -> None:
        """Backward always gets the first output's gradient."""


def run_forward(entry: Entry, tensors: Tensors, numbers: Sequence[float]) -> tuple[torch.Tensor, Context, int]:
    """Also how many results there were. Every float gets a gradient, so that the layout is always the same."""
    leaves = [each.detach().requires_grad_(each.is_floating_point()) for each in tensors]
    names = dict(zip([*entry.tensors, *entry.numbers], [*leaves, *numbers], strict=True))
    arguments = [names[each] if each in names else _constant(each) for each in entry.arguments]
    context = Context([getattr(each, "requires_grad", False) for each in arguments])
    with torch.no_grad(), torch.autocast(tensors[0].device.type, enabled=False):
        result = function_of(entry).forward(context, *arguments)
    results = result if isinstance(result, tuple) else (result,)
    return results[0], context, len(results)


@cache
def _constant(code: str) -> Any:
    return eval(code, {"torch": torch})


def run_backward(entry: Entry, context: Context, upstream: torch.Tensor, results: int) -> Tensors:
    """The gradient of each float tensor."""
    with torch.no_grad():
        found = function_of(entry).backward(context, upstream, *[None] * (results - 1))
    gradients = found if isinstance(found, tuple) else (found,)
    wanted = {name: gradients[entry.arguments.index(name)] for name in entry.tensors if name not in entry.integers}
    for name in (name for name, its in wanted.items() if its is None):
        raise UnfitError(f"It gives no gradient for `{name}`, and an operator has to give one for each float.")
    return list(wanted.values())


def floored(tensor: torch.Tensor) -> torch.Tensor:
    """A contiguous copy, with room to add to its least value."""
    return tensor.clamp(min=torch.finfo(tensor.dtype).min / 2).contiguous()


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def sizes_of(axes: Axes, sizes: Mapping[str, Any]) -> list[Any]:
    return [sizes[each] if isinstance(each, str) else each for each in axes]


def classes_of(sizes: Mapping[str, int]) -> int:
    """What a label picks from."""
    return next((its for name, its in sizes.items() if name not in (ROWS, WIDTH)), sizes[WIDTH])


def drawn(entry: Entry, shape: Shape, device: str, ignores_one_in: int = _SELDOM) -> Tensors:
    def tensor(name: str, dtype: str) -> torch.Tensor:
        sizes = sizes_of(entry.tensors[name], shape.sizes)
        if name not in entry.integers:
            # A matrix of weights keeps its product near 1.
            scale = sizes[-1] ** -0.5 if len(sizes) > 1 and ROWS not in entry.tensors[name] else 1
            return (scale * torch.randn(sizes, device=device)).to(getattr(torch, dtype))
        labels = torch.randint(classes_of(shape.sizes), sizes, device=device, dtype=getattr(torch, dtype))
        # Never the first, since a mean over none is NaN.
        labels.view(-1)[1::ignores_one_in] = IGNORED_LABEL
        return labels

    return [tensor(name, dtype) for name, dtype in zip(entry.tensors, shape.dtypes, strict=True)]


def learn_layout(entry: Entry, shape: Shape, device: str) -> Layout:
    """It has to be the same for other values and for other rows, which a dynamic shape may bring."""
    others = (rows for rows in (7, 11, 13) if rows not in shape.sizes.values())
    few = Shape(shape.sizes | {ROWS: next(others)}, shape.dtypes, shape.trained)
    # With other numbers of ignored labels, since a loss may keep their count.
    (layout, attributes), (again, attributes_again) = (
        _observed(entry, few, device, None, each) for each in (_SELDOM, _OFTEN)
    )
    if repr(attributes) != repr(attributes_again) or any(map(torch.is_tensor, attributes.values())):
        raise UnfitError("It hands backward something of its data, besides its saved tensors.")
    if not layout == again == _observed(entry, shape, device, layout, _SELDOM)[0]:
        raise UnfitError("What it saves or writes over depends on the number of rows.")
    floats = (name for name in entry.tensors if name not in entry.integers)
    layout = replace(layout, floored=[name for name in floats if _fails_on_a_mask(entry, few, device, name)])
    if not entry.integers:
        return layout
    ignored = (each if each.is_floating_point() else each.fill_(IGNORED_LABEL) for each in drawn(entry, few, device))
    return replace(
        layout, is_nan_without_labels=bool(definition_of(entry)(*ignored, *entry.numbers.values()).isnan().all())
    )


def _fails_on_a_mask(entry: Entry, shape: Shape, device: str, name: str) -> bool:
    """A kernel that goes along a row with a running maximum makes NaN of a first block that is all masked."""
    tensors = dict(zip(entry.tensors, drawn(entry, shape, device), strict=True))
    for each in entry.integers:
        tensors[each].fill_(classes_of(shape.sizes) - 1)
    if tensors[name].dim():
        tensors[name][..., :-1] = -torch.inf

    def is_finite(mask: torch.Tensor) -> bool:
        given = [each.clone() for each in (tensors | {name: mask}).values()]
        return bool(run_forward(entry, given, list(entry.numbers.values()))[0].isfinite().all())

    defined = definition_of(entry)(*tensors.values(), *entry.numbers.values())
    if not defined.isfinite().all() or is_finite(tensors[name]):
        return False
    if not is_finite(floored(tensors[name])):
        raise UnfitError(f"It gives NaN or an infinity where `{name}` is masked, and its definition doesn't.")
    return True


def _observed(
    entry: Entry, shape: Shape, device: str, expected: Layout | None, ignores_one_in: int
) -> tuple[Layout, dict[str, Any]]:
    tensors = dict(zip(entry.tensors, drawn(entry, shape, device, ignores_one_in), strict=True))
    before = {name: its.clone() for name, its in tensors.items()}
    output, context, results = run_forward(entry, list(tensors.values()), list(entry.numbers.values()))
    spoilt = [name for name, its in tensors.items() if not torch.equal(its, before[name])]
    held: dict[str | int, torch.Tensor] = {name: its for name, its in tensors.items() if name not in spoilt}
    made, saved = [output], list[str | int | None]()
    held[0] = output
    for tensor in context.saved_tensors:
        place = (
            None if tensor is None else next((key for key, its in held.items() if _is_the_same(its, tensor)), len(made))
        )
        if tensor is not None and place == len(made):
            held[len(made)] = tensor
            made.append(tensor)
        saved.append(place)
    attributes = {name: its for name, its in vars(context).items() if name != "saved_tensors"}
    held[UPSTREAM] = 3 * torch.rand_like(output) + 2
    copies = {key: its.clone() for key, its in held.items()}
    run_backward(entry, context, held[UPSTREAM], results)
    overwritten = [key for key, its in held.items() if not torch.equal(its.nan_to_num(), copies[key].nan_to_num())]
    names = {size: name for name, size in shape.sizes.items()}
    outlines: list[tuple[Axes, str]] = [
        ([names.get(n, n) for n in each.shape], dtype_name(each.dtype)) for each in made
    ]
    # Where the rows equal the width, only the earlier run can tell them apart.
    if expected and [(sizes_of(a, shape.sizes), b) for a, b in expected.made] == [
        (sizes_of(a, shape.sizes), b) for a, b in outlines
    ]:
        outlines = expected.made
    return Layout(outlines, saved, spoilt, overwritten), attributes


def _is_the_same(one: torch.Tensor, other: torch.Tensor) -> bool:
    return (one.data_ptr(), one.shape, one.stride(), one.dtype) == (
        other.data_ptr(),
        other.shape,
        other.stride(),
        other.dtype,
    )
