"""An op that is given as a PyTorch module: what it takes, and what of its source a Liger module needs."""

import re
from typing import Literal

from liger_perf_workflows.record import Record


class Operand(Record):
    """A tensor that the op takes. Its shape is Python over the first one's `shape`."""

    name: str
    # In the module's `forward`: an argument, or something like `self.norm.weight`.
    access: str
    shape: str
    dtype: str
    role: Literal["input", "parameter", "buffer"]
    # With other values the op gives NaN.
    is_a_share: bool = False

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def state_name(self) -> str:
        """Its key in the module's state dict."""
        return ".".join(re.findall(r"\w+", self.access)[1:])

    @property
    def is_trained(self) -> bool:
        return self.is_float and self.role != "buffer"


class Number(Record):
    """A float that may have any value."""

    name: str
    access: str
    value: float


class ModuleParts(Record):
    """Source, from the module's own."""

    # The imports and definitions that the others need.
    prelude: str
    bases: str
    constructor: str
    forward_parameters: str


class ModuleOp(Record):
    # It defines `Model`.
    source: str
    # The same, with only what `Model` needs.
    reference: str
    parts: ModuleParts
    # The first is an input, and its last axis is the width.
    tensors: list[Operand]
    numbers: list[Number]
    example_shape: tuple[int, ...]
    # By name, Python over `shape`.
    constructor_arguments: dict[str, str]
    # In `forward`'s order: a tensor's name, a number's name or a literal.
    forward_arguments: dict[str, str]
    # The arguments of either that have to stay as they are, with their literals.
    fixed_in_constructor: dict[str, str] = {}
    fixed_in_forward: dict[str, str] = {}
    # The constructor's floats that may change.
    free_in_constructor: dict[str, float] = {}
    # Whether the first input may have more or fewer axes.
    takes_any_axes: bool = False
    # Small ones of the first input, on which the op runs.
    test_shapes: list[tuple[int, ...]]
    outputs: int = 1

    @property
    def fixed_axes(self) -> int | None:
        return None if self.takes_any_axes else len(self.example_shape)

    @property
    def argument_names(self) -> list[str]:
        """Of the op as a function."""
        return [each.name for each in self.tensors] + [each.name for each in self.numbers]
