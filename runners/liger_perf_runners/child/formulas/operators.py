"""PyTorch's operators as a formula's nodes. Any other is decomposed into these by PyTorch itself."""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import torch

from liger_perf_runners.child.formulas.graph import Beyond, Graph, Split, Value
from liger_perf_workflows.cases.formula import COLUMN_INDEX, MOST_PARTS, Kind
from liger_perf_workflows.generator.primitives import PRIMITIVES

# Gets the graph, the operator's result and its arguments. With several results, it gives a value for each.
Lowering = Callable[..., Any]

_OTHER_NAMES = {"sgn": "sign", "bitwise_not": "logical_not", "bitwise_and": "logical_and", "bitwise_or": "logical_or"}
_VIEWS = (
    "alias detach clone view _unsafe_view reshape _reshape_alias expand unsqueeze squeeze lift_fresh lift_fresh_copy"
)


def _as_float(graph: Graph, operand: Any) -> Value:
    is_whole = torch.is_tensor(operand) and not operand.is_floating_point() and not graph.is_constant(operand)
    return graph.each("to_float", graph.value_of(operand)) if is_whole else graph.value_of(operand)


def _on_each_element(op: str, graph: Graph, result: torch.Tensor, *args: Any, **options: Any) -> Value:
    if options.get("rounding_mode"):
        raise Beyond("divides with rounding")
    if unknown := options.keys() - {"rounding_mode", "alpha"}:
        raise Beyond(f"the generator can't write with `{min(unknown)}`")
    is_logic, alpha = op.startswith("logical"), options.get("alpha", 1)
    if op in ("add", "sub") and len(args) == 3:
        *args, alpha = args  # type: ignore[assignment]
    if result.dtype is torch.bool and op in ("add", "mul"):
        op, is_logic = "logical_or" if op == "add" else "logical_and", True
    if is_logic and any(torch.is_tensor(each) and each.dtype is not torch.bool for each in args):
        raise Beyond("applies logic to what is no truth value")
    convert = partial(_as_float, graph) if result.is_floating_point() else graph.value_of
    values = [graph.value_of(each) if op == "where" and not place else convert(each) for place, each in enumerate(args)]
    if alpha != 1:
        values[1] = graph.each("mul", graph.number(alpha), values[1])
    return graph.each(op, *values)


def _clamp(graph: Graph, result: torch.Tensor, x: torch.Tensor, min: Any = None, max: Any = None) -> Value:
    value = graph.value_of(x)
    for op, bound in (("maximum", min), ("minimum", max)):
        value = value if bound is None else graph.each(op, value, graph.value_of(bound))
    return value


def _view(graph: Graph, result: torch.Tensor, x: torch.Tensor, *_: Any, **__: Any) -> Value:
    if result.numel() == x.numel() and graph.layout_of(result) != graph.layout_of(x):
        raise Beyond("reshapes across rows")
    return graph.value_of(x)


def _cast(graph: Graph, result: torch.Tensor, x: torch.Tensor, *_: Any, **__: Any) -> Value:
    if result.dtype is torch.bool and x.dtype is not torch.bool:
        return graph.each("ne", graph.value_of(x), graph.number(0))
    if x.is_floating_point() and not result.is_floating_point():
        raise Beyond("rounds floats to integers")
    return _as_float(graph, x) if result.is_floating_point() or x.dtype is torch.bool else graph.value_of(x)


def _reduce(op: str, graph: Graph, value: Value, x: torch.Tensor, dim: Any) -> Value:
    axes = [dim] if isinstance(dim, int) else dim or range(x.dim())
    long = [axis for axis, size in enumerate(x.shape) if size != 1]
    reduced, (kind, parts) = [axis for axis in long if axis in axes or axis - x.dim() in axes], graph.layout_of(x)
    value, has_columns = value * (parts // len(value)), kind in (Kind.TILE, Kind.COLUMN)
    joined = partial(graph.each, {"sum": "add", "max": "maximum", "min": "minimum"}[op])
    if not reduced:
        return value
    if has_columns and reduced == long[-1:]:
        return graph.each(f"row_{op}", reduce(joined, ((each,) for each in value)))
    if op != "sum" or reduced not in (long, long[: len(long) - has_columns]):
        raise Beyond("reduces along another axis than the last")
    if has_columns and reduced != long:
        return graph.each("column_total", value)
    return graph.each("total" if has_columns else "row_total", reduce(joined, ((each,) for each in value)))


def _reduction(
    op: str, graph: Graph, result: torch.Tensor, x: torch.Tensor, dim: Any = None, *_: Any, **__: Any
) -> Value:
    return _reduce(op, graph, _as_float(graph, x), x, dim)


def _mean(graph: Graph, result: torch.Tensor, x: torch.Tensor, dim: Any = None, *_: Any, **__: Any) -> Value:
    return graph.each("div", _reduction("sum", graph, result, x, dim), graph.number(x.numel() // result.numel()))


def _var_mean(
    graph: Graph, results: Any, x: torch.Tensor, dim: Any = None, correction: Any = None, *_: Any, **__: Any
) -> Any:
    # In the older forms, `unbiased` has the place of either.
    dim, correction = (None, dim) if isinstance(dim, bool) else (dim, correction)
    mean = _mean(graph, results[0], x, dim)
    centered, count = graph.each("sub", graph.value_of(x), mean), x.numel() // results[0].numel()
    squares = _reduce("sum", graph, graph.each("mul", centered, centered), x, dim)
    return graph.each("div", squares, graph.number(count - (1 if correction is None else correction))), mean


def _extreme(op: str, graph: Graph, results: Any, x: torch.Tensor, dim: Any = None, *_: Any) -> Any:
    if torch.is_tensor(dim):
        return _on_each_element(f"{op}imum", graph, results, x, dim)
    best = _reduce(op, graph, graph.value_of(x), x, dim)
    if torch.is_tensor(results):
        return best
    is_best = graph.each("eq", graph.value_of(x), best)
    places = graph.each("where", is_best, graph.each("to_float", _columns(graph, x, dim)), graph.number(math.inf))
    return best, _reduce("min", graph, places, x, dim)


def _columns(graph: Graph, x: torch.Tensor, dim: int) -> Value:
    if x.shape[dim] != graph.width or graph.parts > 1:
        raise Beyond("indexes another axis than the last")
    return (graph.add(COLUMN_INDEX),)


def _is_chosen(graph: Graph, x: torch.Tensor, dim: int, index: torch.Tensor) -> Value:
    if graph.layout_of(index)[0] is not Kind.ROW:
        raise Beyond("picks several elements of a row")
    return graph.each("eq", _columns(graph, x, dim), graph.value_of(index))


def _gather(graph: Graph, result: torch.Tensor, x: torch.Tensor, dim: int, index: torch.Tensor, **_: Any) -> Value:
    chosen = graph.each("where", _is_chosen(graph, x, dim, index), graph.value_of(x), graph.number(0.0))
    return _reduce("sum", graph, chosen, x, dim)


def _scatter(adds: bool, graph: Graph, result: torch.Tensor, x: torch.Tensor, dim: int, index: Any, new: Any) -> Value:
    old, value = graph.value_of(x), graph.value_of(new)
    return graph.each("where", _is_chosen(graph, x, dim, index), graph.each("add", old, value) if adds else value, old)


def _part_of(graph: Graph, size: int, start: int | None, end: int | None, step: int) -> int | None:
    """None for the whole."""
    taken = range(size)[start:end:step]
    parts = size // max(len(taken), 1)
    is_even = len(taken) * parts == size and (step == parts or (step == 1 and taken.start % len(taken) == 0))
    if len(taken) == size:
        return None
    if size != graph.shape[-1] or not is_even or parts > MOST_PARTS:
        raise Beyond("slices something other than a row into up to four equal parts")
    if (parts, step > 1) == (graph.parts, graph.interleaved):
        return taken.start if step > 1 else taken.start // len(taken)
    if graph.parts > 1:
        raise Beyond("splits its rows in two different ways")
    raise Split(parts, step > 1)


def _slice(
    graph: Graph, result: Any, x: torch.Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    part = _part_of(graph, x.shape[dim], start, end, step)
    return graph.value_of(x) if part is None else (graph.in_parts(x)[part],)


def _slice_backward(graph: Graph, result: torch.Tensor, x: torch.Tensor, sizes: Any, dim: int, *bounds: Any) -> Value:
    if (part := _part_of(graph, sizes[dim], *bounds)) is None:
        return graph.value_of(x)
    return tuple((graph.value_of(x) if each == part else graph.number(0.0))[0] for each in range(graph.parts))


def _split(graph: Graph, results: list[torch.Tensor], x: torch.Tensor, _: Any, dim: int = 0) -> list[Value]:
    starts = [sum(each.shape[dim] for each in results[:count]) for count in range(len(results) + 1)]
    return [_slice(graph, None, x, dim, start, end) for start, end in pairwise(starts)]


def _cat(graph: Graph, result: torch.Tensor, parts: list[torch.Tensor], dim: int = 0) -> Value:
    if graph.interleaved or len(parts) != graph.parts or any(each.shape[dim] != graph.width for each in parts):
        raise Beyond("joins tensors that are not the parts of a split row")
    return tuple(graph.value_of(each)[0] for each in parts)


LOWERINGS: dict[str, Lowering] = {
    **{name: partial(_on_each_element, name) for name in PRIMITIVES},
    **{name: partial(_on_each_element, ours) for name, ours in _OTHER_NAMES.items()},
    **dict.fromkeys([*_VIEWS.split(), "permute", "t", "transpose", "broadcast_in_dim", "view_of"], _view),
    **dict.fromkeys(("_to_copy", "convert_element_type"), _cast),
    **{name: partial(_reduction, op) for name, op in {"sum": "sum", "amax": "max", "amin": "min"}.items()},
    **{name: partial(_extreme, name) for name in ("max", "min")},
    **dict.fromkeys(("split", "split_with_sizes", "unsafe_split"), _split),
    "copy": lambda graph, result, old, new, *_: _cast(graph, result, new),
    "fill": lambda graph, result, old, new: graph.value_of(new),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda graph, result, x, most: _clamp(graph, result, x, None, most),
    "relu": lambda graph, result, x: _clamp(graph, result, x, 0.0),
    "mean": _mean,
    "var_mean": _var_mean,
    "var": lambda graph, result, *args, **options: _var_mean(graph, [result], *args, **options)[0],
    "gather": _gather,
    "scatter": partial(_scatter, False),
    "scatter_add": partial(_scatter, True),
    "slice": _slice,
    "slice_backward": _slice_backward,
    "cat": _cat,
}
