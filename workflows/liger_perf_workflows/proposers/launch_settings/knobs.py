"""A knob is one launch setting, with the variable that changes it."""

import re
from dataclasses import dataclass
from enum import StrEnum

# The device's property, or a function that is named for it.
MULTIPROCESSOR_COUNT = re.compile(r"(?i)[\w.]*(multi_?processor_count|(?<![a-z])(num_sms?|sm_count))")


class Kind(StrEnum):
    GRID = "grid"
    BLOCK = "block"
    WARPS = "num_warps"
    STAGES = "num_stages"
    # The depth of a loop that the kernel pipelines itself, through `tl.range`.
    DEPTH = "depth"


@dataclass(frozen=True)
class Knob:
    kind: Kind
    # What to assign to.
    target: str
    # Where the launch had no variable of its own: a statement that makes one, and the argument that passes it.
    setup: str = ""
    argument: str = ""
    # The kernel's parameter, for a block or a depth.
    constant: str = ""
    # For a depth: how many blocks each round of the loop loads.
    loads: int = 0
    # The module's constant that the target stands in for, from the site to the launch.
    shadows: str = ""
    # The argument that the target replaces, where the launch passes it by position.
    position: int | None = None
    # For a block: the kernel has no other, so a much larger one still compiles quickly.
    is_only_axis: bool = False
    # For a block: without masks it has to divide the row, which only a smaller one is sure to.
    is_masked: bool = True
