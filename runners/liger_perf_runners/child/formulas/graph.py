"""The nodes of a formula as they are traced, and which of them each tensor holds."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch

from liger_perf_workflows.cases.formula import ACROSS_ROWS, NUMBER, Kind, Node

# One node, or one for each part of a split row.
Value = tuple[int, ...]


class Beyond(Exception):
    """The generator can't write this. The message completes "It …"."""


class Table(Beyond):
    pass


class Split(Exception):
    """The op cuts its rows into parts, and has to be traced again as such."""

    def __init__(self, parts: int, interleaved: bool) -> None:
        self.parts, self.interleaved = parts, interleaved


@dataclass
class Graph:
    # Of the first input. All sizes differ, so that a shape shows what a tensor varies along.
    shape: tuple[int, ...]
    parts: int = 1
    interleaved: bool = False
    nodes: list[Node] = field(default_factory=list)
    # By node.
    numbers: dict[int, float] = field(default_factory=dict)
    # By identity: the inputs that are neither rows, nor have a value for each row or column.
    misfits: dict[int, str] = field(default_factory=dict)
    # By identity. The tensor is kept, so that no other takes its place.
    _held: dict[int, tuple[torch.Tensor, Value]] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.shape[-1] // self.parts

    def add(self, op: str, *args: int, text: str = "", part: int = 0) -> int:
        self.nodes.append(Node(op=op, args=args, text=text, part=part))
        return len(self.nodes) - 1

    def each(self, op: str, *values: Value) -> Value:
        """For each part."""
        return tuple(self.add(op, *(its[part % len(its)] for its in values)) for part in range(max(map(len, values))))

    def number(self, value: float) -> Value:
        self.numbers[index := self.add(NUMBER)] = value
        return (index,)

    def value_of(self, operand: Any) -> Value:
        if not torch.is_tensor(operand):
            return self.number(operand)
        if name := self.misfits.get(id(operand)):
            raise Beyond(
                f"takes `{name}`. That is not shaped like the first input, nor like one of its rows or columns"
            )
        return self._held[id(operand)][1] if id(operand) in self._held else self.uniform(operand)

    def uniform(self, tensor: torch.Tensor) -> Value:
        first = tensor.flatten()[:1]
        if not (len(first) and tensor.eq(first).all()):
            raise Table("uses a table or a range that is no input, parameter or buffer")
        return self.number(first.item())

    def is_constant(self, tensor: torch.Tensor) -> bool:
        if id(tensor) in self.misfits:
            return False
        return id(tensor) not in self._held or (len(its := self._held[id(tensor)][1]) == 1 and its[0] in self.numbers)

    def hold(self, tensor: torch.Tensor, value: Value) -> None:
        self._held[id(tensor)] = tensor, value

    def sharing_memory(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        address = tensor.untyped_storage().data_ptr()
        return [each for each, _ in self._held.values() if each.untyped_storage().data_ptr() == address]

    def name(self, tensor: torch.Tensor, name: str) -> Value:
        """Empty unless it had none."""
        value = self._held.get(id(tensor), (tensor, ()))[1]
        if any(self.nodes[each].name or self.nodes[each].text == name or each in self.numbers for each in value):
            return ()
        for each in value:
            self.nodes[each] = self.nodes[each].model_copy(update={"name": name})
        return value

    def note_gradient(self, of: Value, gradient: torch.Tensor) -> None:
        for each, its in zip(self._held.get(id(gradient), (gradient, ()))[1], of, strict=False):
            if self.nodes[each].args and self.nodes[each].gradient_of is None:
                self.nodes[each] = self.nodes[each].model_copy(update={"gradient_of": its})

    def layout_of(self, tensor: torch.Tensor) -> tuple[Kind, int]:
        """Also its parts."""
        sizes, leading = [each for each in tensor.shape if each != 1], self.shape[:-1]
        parts = {self.width: 1, self.shape[-1]: self.parts}.get(sizes[-1], 0) if sizes else 0
        rows = tuple(sizes[: len(sizes) - bool(parts)])
        if rows not in ((), leading, (math.prod(leading),)):
            raise Beyond("has a tensor that is not laid out as rows of the last axis")
        return [[Kind.SCALAR, Kind.COLUMN], [Kind.ROW, Kind.TILE]][bool(rows)][bool(parts)], parts or 1

    def in_parts(self, tensor: torch.Tensor) -> Value:
        """A value that is the same in all parts stands for each."""
        value, parts = self.value_of(tensor), self.layout_of(tensor)[1]
        return value * (parts // len(value))

    def comes_after_a_total(self, value: Value, since: int) -> bool:
        """Of those from that node on."""
        waiting, seen = list(value), set[int]()
        while waiting:
            if (index := waiting.pop()) >= since and index not in seen:
                if self.nodes[index].op in ACROSS_ROWS:
                    return True
                seen.add(index)
                waiting += self.nodes[index].args
        return False
