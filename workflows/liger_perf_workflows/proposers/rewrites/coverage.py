"""Proof that a launch writes every element of a tensor, whichever way its branches go."""

from collections.abc import Sequence

import libcst as cst

from liger_perf_workflows.proposers.rewrites.kernel import STORE, Access
from liger_perf_workflows.proposers.rewrites.layout import RowLoop, row_loops, scaled_by, tile_loops, whole_row
from liger_perf_workflows.proposers.rewrites.project import KernelCall
from liger_perf_workflows.proposers.rewrites.syntax import find, otherwise, statements
from liger_perf_workflows.proposers.rewrites.values import Value, literal, program_id, unpacked, value


def fills(launch: KernelCall, pointer: str, tensor: Value) -> bool:
    """`tensor` is what the host passes for the pointer, or one of the things that it may pass."""
    kernel = launch.kernel
    stores = [each for each in kernel.through(pointer) if each.op == STORE]
    complete = {kernel.statement(each.call) for each in stores if _has_shape(tensor, _extents(launch, each))}
    loops = {each.loop for each in tile_loops(kernel)} | {each.loop for each in row_loops(kernel)}

    def always_stores(block: Sequence[cst.BaseStatement], may_return: bool = True) -> bool:
        for place, statement in enumerate(block):
            if isinstance(statement, cst.If):
                rest = block[place + 1 :]
                branches = statements(statement), otherwise(statement)
                if find(statement, cst.Return):
                    return may_return and all(always_stores([*each, *rest]) for each in branches)
                if all(always_stores(each) for each in branches):
                    return True
            elif find(statement, cst.Return):
                return False
            elif statement in complete or (statement in loops and always_stores(statements(statement), False)):
                return True
        return False

    return kernel.is_plain and always_stores(statements(kernel.function))


def is_stride(given: Value | None, tensor: Value | None, axis: int, axes: int) -> bool:
    from_the_end = value("UnaryOperation", value("Minus"), literal(axes - axis))
    return tensor is not None and given in {value(".stride()", tensor, each) for each in (literal(axis), from_the_end)}


def _extents(launch: KernelCall, store: Access) -> list[Value | None]:
    """For each axis of the tensor, how far the store reaches along it over the whole launch. Empty if unknown."""
    kernel, terms, loops = launch.kernel, store.offsets, set(launch.kernel.loops_around(store.call))
    last: list[Value | None] = []
    tiles = next((each for each in tile_loops(kernel) if each.loop in loops), None)
    if tiles and tiles.is_mask(store.mask) and tiles.is_columns(terms[-2:]) and tiles.width.op == "parameter":
        terms, last = terms[:-2], [launch.given(tiles.width.text)]
        loops.remove(tiles.loop)
    elif store.address.is_block and (row := whole_row(kernel)):
        terms, last = [each for each in terms if not each.is_block], [launch.given(row.width)]
    elif store.address.is_block or store.mask:
        return []
    indices: list[tuple[Value, Value | None]] = [(program_id(axis), size) for axis, size in enumerate(launch.grid)]
    if rows := next((each for each in row_loops(kernel) if each.loop in loops and _reaches_all(launch, each)), None):
        indices = [(rows.row, launch.given(rows.rows))]
        loops.remove(rows.loop)
    if loops or len(terms) != len(indices):
        return []
    tensor, axes = launch.given(store.pointer), len(terms) + len(last)
    for axis, (term, (index, _)) in enumerate(zip(terms, indices, strict=True)):
        is_innermost = term is index and axis == axes - 1
        if not is_innermost and not is_stride(launch.given(scaled_by(term, index)), tensor, axis, axes):
            return []
    return [*(size for _, size in indices), *last]


def _reaches_all(launch: KernelCall, loop: RowLoop) -> bool:
    if len(launch.grid) != 1 or (rows := launch.given(loop.rows)) is None:
        return False
    if loop.step:
        return launch.given(loop.step) is launch.grid[0]
    enough = {value("math.ceil", value("Divide", rows, *launch.grid)), value("triton.cdiv", rows, *launch.grid)}
    return loop.share is None or launch.given(loop.share) in enough


def _has_shape(tensor: Value, extents: list[Value | None]) -> bool:
    if not extents or tensor.op.endswith("_like") or tensor.op == ".clone()":
        return bool(extents) and (_has_shape(tensor.args[0], extents) or _is_shape_of(tensor, extents))
    if tensor.op in ("torch.zeros", "torch.empty"):
        if [each.op for each in tensor.sizes] == [".shape"]:
            return _is_shape_of(tensor.sizes[0].args[0], extents)
        return extents == tensor.sizes
    return _is_shape_of(tensor, extents)


def _is_shape_of(tensor: Value, extents: list[Value | None]) -> bool:
    return extents == [unpacked(value(".shape", tensor), axis, len(extents)) for axis in range(len(extents))]
