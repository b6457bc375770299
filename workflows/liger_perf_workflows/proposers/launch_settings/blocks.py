"""Finds the block size that a launch may change, however the host passes it.

Another size is valid only where the kernel loops over the columns, or the grid tiles them.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import libcst as cst

from liger_perf_workflows.lab.readings import Launch
from liger_perf_workflows.proposers.launch_settings.knobs import Kind, Knob
from liger_perf_workflows.proposers.launch_settings.launch_code import LaunchCode
from liger_perf_workflows.source.syntax import argument, code, find, standalone
from liger_perf_workflows.source.triton_kernel import Kernel
from liger_perf_workflows.source.values import REDUCTIONS, Value, parameter

_ACROSS_LANES = {"sum", "max", "min", "argmax", "argmin", "cumsum", "reduce", "sort", "dot"}


@dataclass(frozen=True)
class _Uses:
    """What a kernel does with one of its constants."""

    kernel: Kernel
    constant: str

    @property
    def sizes_a_block(self) -> bool:
        return self.constant in self._passed_to("arange", 1)

    @property
    def is_only_axis(self) -> bool:
        return self._passed_to("arange", 1) == {self.constant}

    @property
    def steps_a_loop(self) -> bool:
        return self.constant in self._passed_to("range", 2) or bool(self._counters)

    @property
    def places_a_tile(self) -> bool:
        """It multiplies something other than a loop's counter, such as the program's number."""
        nodes = (
            each for each in find(self.kernel.function, cst.BinaryOperation) if type(each.operator) is cst.Multiply
        )
        products = [{code(each.left), code(each.right)} for each in nodes]
        return any(self.constant in each and not each & self._counters for each in products)

    @property
    def mixes_lanes(self) -> bool:
        return any(each.attr.value in _ACROSS_LANES for each in find(self.kernel.function, cst.Attribute))

    @property
    def is_masked(self) -> bool:
        return all(each.mask for each in self.kernel.accesses if each.address.is_block)

    @property
    def has_tiles_of_its_own(self) -> bool:
        """Something is read or written once for each tile, such as a scale, so the size is part of the result."""
        size = parameter(self.constant)
        parts = {part for each in self.kernel.accesses for part in each.address.parts}
        factors = [each.operands("Multiply") for each in parts if each.op == "Multiply"]
        tiles = {each for its in factors if size in its for each in its if each.op == "tl.program_id"}
        tiles |= {each for each in parts if each.op == "index" and size in each.parts}
        scalars = [each.address for each in self.kernel.accesses if not each.address.is_block]
        return any(tiles & each.parts and not each.uses(*REDUCTIONS) for each in scalars)

    @cached_property
    def _counters(self) -> set[str]:
        """The variables of loops such as `for i in range(tl.cdiv(width, BLOCK))`."""
        loops = [each for each in find(self.kernel.function, cst.For) if each.iter in self.kernel.values]
        return {code(each.target) for each in loops if any(map(self._counts_tiles, self.kernel[each.iter].args[:2]))}

    def _counts_tiles(self, count: Value) -> bool:
        size = parameter(self.constant)
        if count.op == "FloorDivide":
            return count.args[1] is size and size in count.args[0].parts
        return count.op.endswith(".cdiv") and count.args[-1] is size

    def _passed_to(self, function: str, position: int) -> set[str]:
        calls = [each for each in find(self.kernel.function, cst.Call) if code(each.func).endswith(function)]
        return {code(passed.value) for each in calls if (passed := argument(each, position))}


def block_knob(launch_code: LaunchCode, launch: Launch) -> tuple[Knob, int] | None:
    """With the place in the way where it has to change."""
    for constant in sorted(launch.constants, key=launch.constants.__getitem__, reverse=True):
        if launch_code.kernel and (uses := _Uses(launch_code.kernel, constant)).sizes_a_block:
            given = launch_code.argument(constant)
            variable = launch_code.locals_in(given) if isinstance(given, cst.Name) else set()
            is_own = bool(variable) and not launch_code.is_in_another_launch(*variable)
            if (
                found := _of_a_variable(launch_code, uses, *variable)
                if is_own
                else _without_one(launch_code, launch, uses)
            ):
                knob = replace(found[0], constant=constant, is_only_axis=uses.is_only_axis, is_masked=uses.is_masked)
                return knob, found[1]
    return None


def _of_a_variable(launch_code: LaunchCode, uses: _Uses, name: str) -> tuple[Knob, int] | None:
    settled = launch_code.settled_from(name)
    follows_alone = launch_code.grid_reads(uses.constant) and not uses.mixes_lanes and not uses.has_tiles_of_its_own
    # A grid may also follow the block only to fill the GPU.
    tiles = uses.places_a_tile and ((name in launch_code.grid_names() and bool(settled)) or follows_alone)
    # Buffers and grids are computed from it, so it has to change right where it is set.
    return (Knob(Kind.BLOCK, name), settled or launch_code.just_before) if tiles or uses.steps_a_loop else None


def _without_one(launch_code: LaunchCode, launch: Launch, uses: _Uses) -> tuple[Knob, int] | None:
    """Other code may count on a fixed size, as for a buffer of each tile's sum, so only the grid may follow it."""
    constant, given = uses.constant, launch_code.argument(uses.constant)
    is_in_grid = isinstance(given, cst.Name) and given.value in launch_code.grid_names()
    tiles = (is_in_grid or launch_code.grid_reads(constant)) and uses.places_a_tile and not uses.mixes_lanes
    if not uses.is_only_axis or not (tiles or (uses.steps_a_loop and not uses.places_a_tile)):
        return None
    if uses.has_tiles_of_its_own:
        return None
    name = launch_code.unused_name(constant.lower())
    if tiles and is_in_grid and isinstance(given, cst.Name):
        knob = Knob(Kind.BLOCK, name, setup=f"{name} = {given.value}", shadows=given.value)
        return (knob, place) if (place := launch_code.first_reader(given.value)) is not None else None
    if given is not None:
        is_settled = all(launch_code.is_settled(each, launch_code.just_before) for each in launch_code.locals_in(given))
        is_constant = isinstance(given, cst.Name) and not launch_code.locals_in(given)
        if not is_settled or (is_constant and launch_code.first_reader(code(given)) is None):
            return None
        position = next(
            (place for place, each in enumerate(launch_code.call.args) if each.value is given and not each.keyword),
            None,
        )
        argument = f"{constant}={name}" if position is None else ""
        return Knob(
            Kind.BLOCK, name, f"{name} = {standalone(given)}", argument, position=position
        ), launch_code.just_before
    if launch_code.may_star(constant):
        return None
    if launch_code.has_options:
        entry = launch_code.option(Kind.BLOCK, constant, launch_code.just_before)
        return (
            (entry, launch_code.just_before)
            if entry and not launch_code.is_read_afterwards(launch_code.splatted() or "")
            else None
        )
    return Knob(
        Kind.BLOCK, name, f"{name} = {launch.constants[constant]}", f"{constant}={name}"
    ), launch_code.just_before
