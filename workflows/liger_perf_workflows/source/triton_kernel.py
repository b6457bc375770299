"""A Triton kernel's source: its loads, its stores and its reductions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import libcst as cst

from liger_perf_workflows.source.flow import Flow
from liger_perf_workflows.source.syntax import code, find
from liger_perf_workflows.source.values import BLOCK_MAKERS, HINTS, REDUCTIONS, Value

ATOMIC_ADD = "tl.atomic_add"
LOAD, STORE = "tl.load", "tl.store"
RANGES = {"range", "tl.range"}

_MATH = "abs cast cdiv ceil clamp cos erf exp exp2 floor fma log log2 maximum minimum rsqrt sigmoid sin sqrt where"
_LANE_BY_LANE = {f"{module}.{name}" for module in ("tl", "tl.math") for name in _MATH.split()}
_LANE_BY_LANE |= {f".{name}()" for name in _MATH.split()}
_LANE_BY_LANE |= {".to()", "tl.zeros_like", "tl.static_assert", "min", "max", "float", *HINTS}
_LIBDEVICE = re.compile(r"(tl\.extra\.(cuda\.)?)?libdevice\.\w+")
_STRUCTURE = {LOAD, STORE, ATOMIC_ADD, "tl.program_id", "tl.num_programs", "tl.static_range"}
_STRUCTURE |= RANGES | BLOCK_MAKERS | REDUCTIONS


@dataclass(frozen=True)
class Access:
    call: cst.Call
    op: str
    address: Value
    mask: Value | None

    @property
    def pointer(self) -> str | None:
        """The parameter that the address starts from."""
        starts = _starts(self.address)
        return only.text if len(starts) == 1 and (only := starts.pop()).op == "parameter" else None

    @property
    def offsets(self) -> list[Value]:
        """What is added to the pointer. One that a loop or a branch has moved counts as an offset itself."""
        terms = self.address.operands("Add")
        return terms[1:] if terms[0].op == "parameter" else terms


def _starts(address: Value) -> set[Value]:
    if address.op in ("either", "carried"):
        return _starts(address.args[0]) | _starts(address.args[1])
    return _starts(address.args[0]) if address.op == "Add" else {address}


class Kernel(Flow):
    _FUNCTION_OF_METHOD: ClassVar[Mapping[str, str]] = {f"{each.removeprefix('tl')}()": each for each in REDUCTIONS}

    def __init__(self, path: str, function: cst.FunctionDef, lane_by_lane: set[str]) -> None:
        """`lane_by_lane` names the functions of its own or Liger's other modules that treat each element on its own."""
        super().__init__(path, function)
        self._lane_by_lane = _LANE_BY_LANE | lane_by_lane
        annotated = [each for each in function.params.params if each.annotation]
        self.constants = {each.name.value for each in annotated if "constexpr" in code(each)}
        self.is_autotuned = any("triton.jit" not in code(each) for each in function.decorators)

    @cached_property
    def accesses(self) -> list[Access]:
        return [
            Access(call, self[call].op, address, self[call].given(1 if self[call].op == LOAD else 2, "mask"))
            for call in self.calls(LOAD, STORE, ATOMIC_ADD)
            if (address := self[call].given(0, "pointer"))
        ]

    @property
    def loads(self) -> list[Access]:
        return [each for each in self.accesses if each.op == LOAD]

    @property
    def writes(self) -> list[Access]:
        return [each for each in self.accesses if each.op != LOAD]

    @property
    def reductions(self) -> list[cst.Call]:
        return self.calls(*REDUCTIONS)

    @property
    def is_lane_by_lane(self) -> bool:
        return self._only_calls(self._lane_by_lane)

    @cached_property
    def is_plain(self) -> bool:
        """Its blocks have one axis, each call is one whose effect is known, and each address has a known pointer."""
        shapes = [self[call].given(0, "shape") for call in self.calls("tl.zeros", "tl.full")]
        return (
            self._only_calls(self._lane_by_lane | _STRUCTURE)
            and all(shape and shape.op == "Tuple" and len(shape.args) <= 1 for shape in shapes)
            and all(each.pointer for each in self.accesses)
            # The rules read a branch or a loop only as an indented block.
            and not find(self.function, cst.SimpleStatementSuite)
        )

    def through(self, pointer: str | None) -> list[Access]:
        return [each for each in self.accesses if each.pointer == pointer]

    def rereads_only_in_place(self) -> bool:
        """A pointer that is both read and written has a single address, which is a block, and is read first."""
        for pointer in {each.pointer for each in self.loads} & {each.pointer for each in self.writes}:
            both = self.through(pointer)
            in_order = [each.op == LOAD for each in both]
            if len({each.address for each in both}) > 1 or not both[0].address.is_block:
                return False
            if in_order != sorted(in_order, reverse=True):
                return False
        return True

    def _only_calls(self, known: set[str]) -> bool:
        body = self.function.body
        ops = (self[call].op for call in find(body, cst.Call))
        return not find(body, cst.Subscript) and all(op in known or _LIBDEVICE.fullmatch(op) for op in ops)
