"""A site is a place in the source where some settings of one traced launch can be changed together."""

import ast
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from liger_perf_workflows.cases import Case
from liger_perf_workflows.measurement import CaseTrace, Launch
from liger_perf_workflows.proposers.launch_settings.launch_code import LaunchCode, locate, names_in
from liger_perf_workflows.request import Pass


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


@dataclass(frozen=True, eq=False)
class Site:
    path: str
    in_pass: Pass
    launch_line: int
    # New code goes in front of the statement that starts here.
    line: int
    knobs: dict[Kind, Knob]
    # The variables that a condition can use there.
    width_name: str | None
    rows_name: str | None
    tensor_name: str | None
    # The original launch, by the index of each case that makes it.
    launches: dict[int, Launch]

    def width(self, index: int) -> int:
        return self.launches[index].integers[self.width_name] if self.width_name else 0

    def interferes_with(self, other: "Site") -> bool:
        """Tiles multiply the programs, so the gains of a block and of a wider grid don't add up."""
        is_same_launch = self is not other and (self.path, self.launch_line) == (other.path, other.launch_line)
        return is_same_launch and {Kind.BLOCK, Kind.GRID} <= {*self.knobs, *other.knobs}


def find_sites(sources: dict[str, str], traces: list[CaseTrace], scope: Pass) -> list[Site]:
    by_place: dict[tuple[str, int], dict[int, Launch]] = {}
    for index, trace in enumerate(traces):
        for launch in trace.reading.launches:
            if launch.path in sources and scope in (Pass.FULL, launch.in_pass):
                by_place.setdefault((launch.path, launch.line), {}).setdefault(index, launch)
    cases = [trace.case for trace in traces]
    return [site for launches in by_place.values() for site in _sites_of(sources, launches, cases)]


def _sites_of(sources: dict[str, str], launches: dict[int, Launch], cases: list[Case]) -> Iterator[Site]:
    launch = next(iter(launches.values()))
    code = locate(sources, launch)
    if code is None or any(
        "autotune" in ast.unparse(each) for each in (code.kernel.decorator_list if code.kernel else [])
    ):
        return
    # Buffers and grids are computed from these, so they have to change right where they are set.
    places: dict[int, dict[Kind, Knob]] = {}
    for knob in [*_grid_knob(code, launch), *_block_knob(code, launch)]:
        places.setdefault(code.settled_from(knob.target) or code.just_before, {})[knob.kind] = knob
    for kind in (Kind.WARPS, Kind.STAGES) if _pipelines(code) else (Kind.WARPS,):
        # The best number of warps depends on the block more than on anything else.
        for place in [*sorted(places, key=lambda each: (Kind.BLOCK not in places[each], each)), code.just_before]:
            if option := _option_knob(code, launch, kind, place):
                places.setdefault(place, {})[kind] = option
                break
    if places and (depth := _depth_knob(code, launch)):
        # Beside the block if there is one, since the two together decide what fits in shared memory.
        places[min(places, key=lambda each: (Kind.BLOCK not in places[each], each))][Kind.DEPTH] = depth

    def variable(place: int, size_of: Callable[[Case], int], hint: str) -> str | None:
        usable = [name for name in launch.integers if code.is_settled(name, place)]
        usable = [
            name for name in usable if all(name != knob.target for each in places.values() for knob in each.values())
        ]
        equal = [
            name for name in usable if all(its.integers.get(name) == size_of(cases[i]) for i, its in launches.items())
        ]
        return min(equal, key=lambda name: (hint not in name, "BLOCK" in name), default=None)

    for place, knobs in places.items():
        yield Site(
            path=launch.path,
            in_pass=launch.in_pass,
            launch_line=launch.line,
            line=code.way[place].lineno,
            knobs=knobs,
            width_name=variable(place, lambda case: case.width, "col") or _block_extent(code, launch, place),
            rows_name=variable(place, lambda case: case.rows, "row"),
            tensor_name=next((name for name in launch.tensors if code.is_settled(name, place)), None),
            launches=launches,
        )


def _grid_knob(code: LaunchCode, launch: Launch) -> Iterator[Knob]:
    for assignment in code.assignments():
        match assignment:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Attribute(attr="multi_processor_count")):
                if name in code.grid_names() and name in launch.integers:
                    yield Knob(Kind.GRID, name)
                    return


def _block_knob(code: LaunchCode, launch: Launch) -> Iterator[Knob]:
    """A block narrower than the row is valid only where the kernel loops or tiles over the columns."""
    for constant in sorted(launch.constants, key=launch.constants.__getitem__, reverse=True):
        argument = code.argument(constant)
        if code.kernel is None or not isinstance(argument, ast.Name) or code.settled_from(argument.id) is None:
            continue
        calls = [node for node in ast.walk(code.kernel) if isinstance(node, ast.Call)]

        def passed_to(function: str, position: int, calls: list[ast.Call] = calls, name: str = constant) -> bool:
            arguments = (call.args[position:][:1] for call in calls if ast.unparse(call.func).endswith(function))
            return any(ast.unparse(each) == name for found in arguments for each in found)

        tiles = argument.id in code.grid_names() and bool(code.settled_from(argument.id))
        if passed_to("arange", 1) and (tiles or passed_to("range", 2)):
            yield Knob(Kind.BLOCK, argument.id, constant=constant)
            return


def _block_extent(code: LaunchCode, launch: Launch, place: int) -> str | None:
    """Where the kernel's rows aren't the input's last axis: the one size that its block is computed from."""
    for knob in _block_knob(code, launch):
        made = [each for each in code.assignments() if knob.target in names_in(each, ast.Store)]
        sizes = {name for each in made for name in names_in(each.value, ast.Load) if name in launch.integers}
        if len(sizes) == 1 and code.is_settled(size := sizes.pop(), place) and size != knob.target:
            return size
    return None


def _depth_knob(code: LaunchCode, launch: Launch) -> Knob | None:
    """A constant that is the `num_stages` of loops, and that the launch leaves at its default."""
    loads: Counter[str] = Counter()
    for loop in ast.walk(code.kernel) if code.kernel else ():
        if isinstance(loop, ast.For) and isinstance(loop.iter, ast.Call):
            constant = next((ast.unparse(each.value) for each in loop.iter.keywords if each.arg == "num_stages"), "")
            calls = [each for each in ast.walk(loop) if isinstance(each, ast.Call)]
            # A scalar has no mask.
            blocks = sum(
                ast.unparse(each.func) == "tl.load" and len([*each.args, *each.keywords]) > 1 for each in calls
            )
            loads |= Counter({constant: blocks})
    for constant, most in loads.items():
        if constant in launch.constants and code.argument(constant) is None:
            name = code.unused_name(constant.lower())
            return Knob(
                Kind.DEPTH, name, f"{name} = {launch.constants[constant]}", f"{constant}={name}", constant, most
            )
    return None


def _pipelines(code: LaunchCode) -> bool:
    """A launch's `num_stages` changes the code only for loops that feed a `tl.dot`."""
    loops = [node for node in ast.walk(code.kernel) if isinstance(node, ast.For)] if code.kernel else []
    return any(isinstance(node, ast.Attribute) and node.attr == "dot" for loop in loops for node in ast.walk(loop))


def _option_knob(code: LaunchCode, launch: Launch, kind: Kind, place: int) -> Knob | None:
    own_name = f"{launch.in_pass}_{kind.removeprefix('num_')}"
    if (given := code.argument(kind)) is not None:
        if any((code.settled_from(name) or 0) > place for name in names_in(given, ast.Load)):
            return None
        if isinstance(given, ast.Name) and code.is_settled(given.id, place) and not code.is_read_afterwards(given.id):
            return Knob(kind, given.id)
        # The variable is used again, perhaps by the other pass, so this launch gets one of its own.
        name = code.unused_name(own_name)
        return Knob(kind, name, setup=f"{name} = {ast.unparse(given)}", argument=f"{kind}={name}")
    if options := code.splatted():
        return Knob(kind, f'{options}["{kind}"]') if code.is_left_alone(options, place) else None
    if kind is Kind.WARPS:
        name = code.unused_name(kind.value, own_name)
        return Knob(kind, name, setup=f"{name} = {launch.num_warps}", argument=f"{kind}={name}")
    # The default number of stages differs between vendors, so it stays unsaid.
    name = code.unused_name("launch_options")
    return Knob(kind, f'{name}["{kind}"]', setup=f"{name} = {{}}", argument=f"**{name}")
