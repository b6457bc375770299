"""Finds the block size that a launch may change, however the host passes it.

Another size is valid only where the kernel loops over the columns, or the grid tiles them.
"""

import ast
from dataclasses import dataclass, replace
from functools import cached_property

import libcst as cst

from liger_perf_workflows.lab.readings import Launch
from liger_perf_workflows.proposers.launch_settings.knobs import Kind, Knob
from liger_perf_workflows.proposers.launch_settings.launch_code import LaunchCode, names_in
from liger_perf_workflows.source.triton_kernel import Kernel
from liger_perf_workflows.source.values import REDUCTIONS, parameter

_ACROSS_LANES = {"sum", "max", "min", "argmax", "argmin", "cumsum", "reduce", "sort", "dot"}


@dataclass(frozen=True)
class _Uses:
    """What a kernel does with one of its constants."""

    kernel: ast.FunctionDef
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
        nodes = (each for each in ast.walk(self.kernel) if isinstance(each, ast.BinOp))
        products = [{ast.unparse(each.left), ast.unparse(each.right)} for each in nodes if type(each.op) is ast.Mult]
        return any(self.constant in each and not each & self._counters for each in products)

    @property
    def mixes_lanes(self) -> bool:
        return any(isinstance(each, ast.Attribute) and each.attr in _ACROSS_LANES for each in ast.walk(self.kernel))

    @property
    def is_masked(self) -> bool:
        return all(each.mask for each in self._flow.accesses if each.address.is_block)

    @property
    def has_tiles_of_its_own(self) -> bool:
        """Something is read or written once for each tile, such as a scale, so the size is part of the result."""
        size = parameter(self.constant)
        parts = {part for each in self._flow.accesses for part in each.address.parts}
        factors = [each.operands("Multiply") for each in parts if each.op == "Multiply"]
        tiles = {each for its in factors if size in its for each in its if each.op == "tl.program_id"}
        tiles |= {each for each in parts if each.op == "index" and size in each.parts}
        scalars = [each.address for each in self._flow.accesses if not each.address.is_block]
        return any(tiles & each.parts and not each.uses(*REDUCTIONS) for each in scalars)

    @cached_property
    def _flow(self) -> Kernel:
        return Kernel("", cst.ensure_type(cst.parse_statement(ast.unparse(self.kernel)), cst.FunctionDef), set())

    @property
    def _counters(self) -> set[str]:
        """The variables of loops such as `for i in range(tl.cdiv(width, BLOCK))`."""
        nodes = list(ast.walk(self.kernel))
        counts = {ast.unparse(each) for each in nodes if self._counts_tiles(each)}
        counts |= {
            ast.unparse(each.targets[0])
            for each in nodes
            if isinstance(each, ast.Assign) and self._counts_tiles(each.value)
        }
        loops = [(each.target, each.iter) for each in nodes if isinstance(each, ast.For)]
        return {
            ast.unparse(counter)
            for counter, bounds in loops
            if isinstance(bounds, ast.Call) and counts & {ast.unparse(each) for each in bounds.args[:2]}
        }

    def _counts_tiles(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(attr="cdiv"), args=[_, ast.Name(id=divisor)]):
                return divisor == self.constant
            case ast.BinOp(left=rounded_up, op=ast.FloorDiv(), right=ast.Name(id=divisor)):
                return divisor == self.constant and divisor in names_in(rounded_up, ast.Load)
        return False

    def _passed_to(self, function: str, position: int) -> set[str]:
        calls = [each for each in ast.walk(self.kernel) if isinstance(each, ast.Call)]
        named = [each for each in calls if ast.unparse(each.func).endswith(function)]
        return {ast.unparse(each.args[position]) for each in named if len(each.args) > position}


def block_knob(code: LaunchCode, launch: Launch) -> tuple[Knob, int] | None:
    """With the place in the way where it has to change."""
    for constant in sorted(launch.constants, key=launch.constants.__getitem__, reverse=True):
        if code.kernel and (uses := _Uses(code.kernel, constant)).sizes_a_block:
            given = code.argument(constant)
            variable = code.locals_in(given) if isinstance(given, ast.Name) else set()
            is_own = bool(variable) and not code.is_in_another_launch(*variable)
            if found := _of_a_variable(code, uses, *variable) if is_own else _without_one(code, launch, uses):
                knob = replace(found[0], constant=constant, is_only_axis=uses.is_only_axis, is_masked=uses.is_masked)
                return knob, found[1]
    return None


def _of_a_variable(code: LaunchCode, uses: _Uses, name: str) -> tuple[Knob, int] | None:
    settled = code.settled_from(name)
    follows_alone = code.grid_reads(uses.constant) and not uses.mixes_lanes and not uses.has_tiles_of_its_own
    tiles = (name in code.grid_names() and bool(settled)) or follows_alone
    # Buffers and grids are computed from it, so it has to change right where it is set.
    return (Knob(Kind.BLOCK, name), settled or code.just_before) if tiles or uses.steps_a_loop else None


def _without_one(code: LaunchCode, launch: Launch, uses: _Uses) -> tuple[Knob, int] | None:
    """Other code may count on a fixed size, as for a buffer of each tile's sum, so only the grid may follow it."""
    constant, given = uses.constant, code.argument(uses.constant)
    is_in_grid = isinstance(given, ast.Name) and given.id in code.grid_names()
    tiles = (is_in_grid or code.grid_reads(constant)) and not uses.mixes_lanes
    if not uses.is_only_axis or not (tiles or (uses.steps_a_loop and not uses.places_a_tile)):
        return None
    if uses.has_tiles_of_its_own:
        return None
    name = code.unused_name(constant.lower())
    if tiles and is_in_grid and isinstance(given, ast.Name):
        knob = Knob(Kind.BLOCK, name, setup=f"{name} = {given.id}", shadows=given.id)
        return (knob, place) if (place := code.first_reader(given.id)) is not None else None
    if given is not None:
        is_settled = all(code.is_settled(each, code.just_before) for each in code.locals_in(given))
        is_constant = isinstance(given, ast.Name) and not code.locals_in(given)
        if not is_settled or (is_constant and code.first_reader(ast.unparse(given)) is None):
            return None
        position = next((place for place, each in enumerate(code.call.args) if each is given), None)
        argument = f"{constant}={name}" if position is None else ""
        return Knob(Kind.BLOCK, name, f"{name} = {ast.unparse(given)}", argument, position=position), code.just_before
    if code.may_star(constant):
        return None
    if code.has_options:
        entry = code.option(Kind.BLOCK, constant, code.just_before)
        return (entry, code.just_before) if entry and not code.is_read_afterwards(code.splatted() or "") else None
    return Knob(Kind.BLOCK, name, f"{name} = {launch.constants[constant]}", f"{constant}={name}"), code.just_before
