"""Proof that a launch writes every element of a tensor, whichever way its branches go."""

from collections.abc import Sequence

import libcst as cst

from liger_perf_workflows.source.layout import RowLoop, row_loops, scaled_by, tile_loops, whole_row
from liger_perf_workflows.source.op_files import KernelCall
from liger_perf_workflows.source.syntax import find, otherwise, statements
from liger_perf_workflows.source.tensors import NEW_TENSORS, has_shape, is_stride
from liger_perf_workflows.source.triton_kernel import STORE, Access
from liger_perf_workflows.source.values import Value, program_id, value


def fills(launch: KernelCall, pointer: str, tensor: Value) -> bool:
    """`tensor` is what the host passes for the pointer, or one of the things that it may pass."""
    kernel = launch.kernel
    stores = [each for each in kernel.through(pointer) if each.op == STORE]
    reaches = {each: extents for each in stores if (extents := _extents(launch, each, tensor))}
    complete = {kernel.statement(each.call) for each, extents in reaches.items() if has_shape(tensor, extents)}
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


def _extents(launch: KernelCall, store: Access, tensor: Value) -> list[Value | None]:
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
    passed, axes = launch.given(store.pointer), len(terms) + len(last)
    for axis, (term, (index, _)) in enumerate(zip(terms, indices, strict=True)):
        step, is_innermost = launch.given(scaled_by(term, index)), term is index and axis == axes - 1
        # Rows that follow each other with no gap cover a new tensor, whatever the order of its axes in memory.
        is_packed = axes == 2 and last == [step] and tensor.op in NEW_TENSORS
        if not is_innermost and not is_packed and not is_stride(step, passed, axis, axes):
            return []
    return [*(size for _, size in indices), *last]


def _reaches_all(launch: KernelCall, loop: RowLoop) -> bool:
    if len(launch.grid) != 1 or (rows := launch.given(loop.rows)) is None:
        return False
    if loop.step:
        return launch.given(loop.step) is launch.grid[0]
    enough = {value("math.ceil", value("Divide", rows, *launch.grid)), value("triton.cdiv", rows, *launch.grid)}
    return loop.share is None or launch.given(loop.share) in enough
