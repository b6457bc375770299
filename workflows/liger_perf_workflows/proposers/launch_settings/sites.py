"""A site is a place in the source where some settings of one traced launch can be changed together."""

import ast
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.readings import CaseTrace, Launch
from liger_perf_workflows.liger.paths import SHARED_HELPERS
from liger_perf_workflows.proposers.launch_settings.blocks import block_knob
from liger_perf_workflows.proposers.launch_settings.knobs import MULTIPROCESSOR_COUNT, Kind, Knob
from liger_perf_workflows.proposers.launch_settings.launch_code import LaunchCode, locate, names_in
from liger_perf_workflows.request import Pass


@dataclass(frozen=True, eq=False)
class Site:
    path: str
    in_pass: Pass
    launch_line: int
    # From the statement that new code goes in front of, to the end of the launch.
    lines: range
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
            if launch.path in sources.keys() - {SHARED_HELPERS} and scope in (Pass.FULL, launch.in_pass):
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
    places: dict[int, dict[Kind, Knob]] = {}
    if grid := _grid_knob(code, launch):
        # Buffers are computed from it, so it has to change right where it is set.
        places[code.settled_from(grid.target) or code.just_before] = {Kind.GRID: grid}
    if block := block_knob(code, launch):
        places.setdefault(block[1], {})[Kind.BLOCK] = block[0]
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
        extent = _block_extent(code, launch, block[0], place) if block else None
        yield Site(
            path=launch.path,
            in_pass=launch.in_pass,
            launch_line=launch.line,
            lines=range(code.way[place].lineno, (code.call.end_lineno or 0) + 1),
            knobs=knobs,
            width_name=variable(place, lambda case: case.width, "col") or extent,
            rows_name=variable(place, lambda case: case.rows, "row"),
            tensor_name=next((name for name in launch.tensors if code.is_settled(name, place)), None),
            launches=launches,
        )


def _grid_knob(code: LaunchCode, launch: Launch) -> Knob | None:
    for assignment in code.assignments():
        match assignment:
            case ast.Assign(targets=[ast.Name(id=name)], value=given):
                if name in code.grid_names() and name in launch.integers and _counts_multiprocessors(given):
                    return Knob(Kind.GRID, name)
    return None


def _counts_multiprocessors(expression: ast.expr) -> bool:
    """It asks for their number, and isn't a share of the work that was divided by it."""
    nodes = list(ast.walk(expression))
    asked = [each.attr for each in nodes if isinstance(each, ast.Attribute)]
    asked += [ast.unparse(each.func) for each in nodes if isinstance(each, ast.Call)]
    is_divided = any(isinstance(each, ast.Div | ast.FloorDiv) for each in nodes) or "cdiv" in asked
    return any(map(MULTIPROCESSOR_COUNT.fullmatch, asked)) and not is_divided


def _block_extent(code: LaunchCode, launch: Launch, block: Knob, place: int) -> str | None:
    """Where the kernel's rows aren't the input's last axis: the one size that its block is computed from."""
    made = [each for each in code.assignments() if block.target in names_in(each, ast.Store)]
    sizes = {name for each in made for name in names_in(each.value, ast.Load) if name in launch.integers}
    return size if len(sizes) == 1 and code.is_settled(size := sizes.pop(), place) and size != block.target else None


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
        if not all(code.is_settled(name, place) for name in code.locals_in(given)):
            return None
        if isinstance(given, ast.Name) and code.is_settled(given.id, place) and not code.is_read_afterwards(given.id):
            return Knob(kind, given.id)
        # The variable is used again, perhaps by the other pass, so this launch gets one of its own.
        name = code.unused_name(own_name)
        return Knob(kind, name, setup=f"{name} = {ast.unparse(given)}", argument=f"{kind}={name}")
    if code.has_options:
        return code.option(kind, kind.value, place)
    if kind is Kind.WARPS:
        name = code.unused_name(kind.value, own_name)
        return Knob(kind, name, setup=f"{name} = {launch.num_warps}", argument=f"{kind}={name}")
    # The default number of stages differs between vendors, so it stays unsaid.
    name = code.unused_name("launch_options")
    return Knob(kind, f'{name}["{kind}"]', setup=f"{name} = {{}}", argument=f"**{name}")
