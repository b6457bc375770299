"""What the host's code says of a tensor's shape, whichever way it is spelled."""

import libcst as cst

from liger_perf_workflows.source.flow import Flow
from liger_perf_workflows.source.syntax import code
from liger_perf_workflows.source.values import Value, literal, negative, unpacked, value

UNFILLED = ("torch.empty", "torch.empty_like", ".new_empty()")
ZEROED = ("torch.zeros", "torch.zeros_like", ".new_zeros()")
# Each of these holds its elements with no gap, in memory of its own.
NEW_TENSORS = (*UNFILLED, *ZEROED, ".clone()")

_ALIKE = ("torch.empty_like", "torch.zeros_like", ".clone()", ".contiguous()")
_OF_GIVEN_SIZES = ("torch.empty", "torch.zeros", ".new_empty()", ".new_zeros()", ".view()", ".reshape()")
_METHODS_THAT_VIEW = "view view_as reshape flatten contiguous detach narrow squeeze unsqueeze transpose permute t"
_VIEWS = ("Subscript", ".T", ".data", *(f".{name}()" for name in _METHODS_THAT_VIEW.split()))
_ARITHMETIC = ("Add", "Subtract", "Multiply", "Divide", "FloorDivide", "Power", "min", "max")
_NUMBERS = ("len", "int", "float", "math.sqrt", ".item()", ".numel()")


def has_shape(tensor: Value, sizes: list[Value | None]) -> bool:
    unpacks = [unpacked(value(".shape", tensor), axis, len(sizes)) for axis in range(len(sizes))]
    given = tensor.sizes if tensor.op in _OF_GIVEN_SIZES else []
    if tensor.op in _ALIKE and has_shape(tensor.args[0], sizes):
        return True
    if [each.op for each in given] == [".shape"] and has_shape(given[0].args[0], sizes):
        return True
    # An unpacked shape shows the number of axes too, and an index into one doesn't.
    is_counted = len(given) == len(sizes) > 1 or any(size is its for size, its in zip(sizes, unpacks, strict=True))
    is_given = bool(given) and given == sizes and negative(1) not in given
    return is_given or (
        is_counted
        and all(
            size is unpacks[axis]
            or size in _indexed(tensor, axis, len(sizes))
            or (len(given) == len(sizes) and size is given[axis] is not negative(1))
            for axis, size in enumerate(sizes)
        )
    )


def _indexed(tensor: Value, axis: int, axes: int) -> list[Value]:
    return [value("Subscript", value(".shape", tensor), each) for each in (literal(axis), negative(axes - axis))]


def is_stride(given: Value | None, tensor: Value | None, axis: int, axes: int) -> bool:
    places = literal(axis), negative(axes - axis)
    return tensor is not None and given in {value(".stride()", tensor, each) for each in places}


def may_overlap(first: Value, second: Value) -> bool:
    return bool(_owners(first) & _owners(second))


def _owners(tensor: Value) -> set[Value]:
    """The tensors whose memory it may be a view of."""
    if tensor.op == "either":
        return {owner for each in tensor.alternatives for owner in _owners(each)}
    if tensor.op in _VIEWS and tensor.args[0].op != ".saved_tensors":
        return _owners(tensor.args[0])
    return set() if tensor.op == "global" else {tensor}


def is_size(given: Value) -> bool:
    return given.op in ("Subscript", "unpacked") and given.args[0].op == ".shape" and not given.uses("Slice")


def is_number(host: Flow, given: Value) -> bool:
    """A Python number, and surely not a tensor."""
    if given.op == "parameter":
        named = [each for each in host.function.params.params if each.name.value == given.text]
        annotations = [code(each.annotation.annotation) for each in named if each.annotation]
        return annotations in (["int"], ["float"]) or any(isinstance(each.default, cst.BaseNumber) for each in named)
    if given.op == "UnaryOperation":
        return is_number(host, given.args[1])
    if given.op == "either" or given.op in _ARITHMETIC:
        return all(is_number(host, each) for each in (given.alternatives if given.op == "either" else given.args))
    return given.op in _NUMBERS or is_size(given) or (given.op == "literal" and given.text[0] in ".0123456789")
