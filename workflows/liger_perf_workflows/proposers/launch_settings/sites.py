"""A site is a place in the source where some settings of one traced launch can be changed together."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import libcst as cst

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.readings import CaseTrace, Launch
from liger_perf_workflows.liger.paths import SHARED_HELPERS
from liger_perf_workflows.proposers.launch_settings.blocks import block_knob
from liger_perf_workflows.proposers.launch_settings.knobs import MULTIPROCESSOR_COUNT, Kind, Knob
from liger_perf_workflows.proposers.launch_settings.launch_code import LaunchCode, locate
from liger_perf_workflows.request import Pass
from liger_perf_workflows.source import syntax
from liger_perf_workflows.source.syntax import argument, find, read, standalone, walk
from liger_perf_workflows.source.triton_kernel import Kernel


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
    # Whether `width_name` is the input's last axis, and not another size.
    is_bound_by_width: bool

    @property
    def key(self) -> str:
        """The same in another search, and in rewritten source."""
        return f"settings of {next(iter(self.launches.values())).name} in {self.in_pass}"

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
    decorators = code.kernel.function.decorators if code and code.kernel else ()
    if code is None or any("autotune" in syntax.code(each) for each in decorators):
        return
    places: dict[int, dict[Kind, Knob]] = {}
    if grid := _grid_knob(code, launch):
        # Buffers are computed from it, so it has to change right where it is set.
        places[code.settled_from(grid.target) or code.just_before] = {Kind.GRID: grid}
    if block := block_knob(code, launch):
        places.setdefault(block[1], {})[Kind.BLOCK] = block[0]
    for kind in (Kind.WARPS, Kind.STAGES) if _pipelines(code.kernel) else (Kind.WARPS,):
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
        width = variable(place, lambda case: case.width, "col")
        extent = _block_extent(code, launch, block[0] if block else None, place)
        bounded = width if width in read(code.call) else extent or width
        yield Site(
            path=launch.path,
            in_pass=launch.in_pass,
            launch_line=launch.line,
            lines=code.lines_from(place),
            knobs=knobs,
            width_name=bounded,
            rows_name=variable(place, lambda case: case.rows_in_all, "row")
            or variable(place, lambda case: case.rows, "row"),
            tensor_name=next((name for name in launch.tensors if code.is_settled(name, place)), None),
            launches=launches,
            is_bound_by_width=all(its.integers.get(bounded or "") == cases[i].width for i, its in launches.items()),
        )


def _grid_knob(code: LaunchCode, launch: Launch) -> Knob | None:
    for assignment in code.assignments:
        match assignment:
            case (
                cst.Assign(targets=[cst.AssignTarget(target=cst.Name(value=name))], value=given)
                | cst.AnnAssign(target=cst.Name(value=name), value=cst.BaseExpression() as given)
            ):
                if name in code.grid_names() and name in launch.integers and _counts_multiprocessors(given):
                    return Knob(Kind.GRID, name)
    return None


def _counts_multiprocessors(expression: cst.BaseExpression) -> bool:
    """It asks for their number, and isn't a share of the work that was divided by it."""
    asked = [each.attr.value for each in find(expression, cst.Attribute)]
    asked += [syntax.code(each.func) for each in find(expression, cst.Call)]
    is_divided = any(isinstance(each, cst.Divide | cst.FloorDivide) for each in walk(expression)) or "cdiv" in asked
    return any(map(MULTIPROCESSOR_COUNT.fullmatch, asked)) and not is_divided


def _block_extent(code: LaunchCode, launch: Launch, knob: Knob | None, place: int) -> str | None:
    """Where the kernel's rows aren't the input's last axis: the one size that its blocks are computed from."""
    names = [knob.constant] if knob else list(launch.blocks)
    blocks = [given for name in names if (given := code.argument(name)) is not None]
    formulas = [each for given in blocks for each in code.made(syntax.code(given)) or [given]]
    sizes = {name for each in formulas for name in read(each) if name in launch.integers}
    is_one = len(sizes) == 1 and not (knob and knob.target in sizes)
    return size if is_one and code.is_settled(size := sizes.pop(), place) else None


def _depth_knob(code: LaunchCode, launch: Launch) -> Knob | None:
    """A constant that is the `num_stages` of loops, and that the launch leaves at its default."""
    if (kernel := code.kernel) is None:
        return None
    loads: Counter[str] = Counter()
    for loop in find(kernel.function, cst.For):
        if isinstance(loop.iter, cst.Call) and (stages := argument(loop.iter, None, "num_stages")):
            # A scalar has no mask.
            blocks = sum(len(each.call.args) > 1 and loop in kernel.loops_around(each.call) for each in kernel.loads)
            loads |= Counter({syntax.code(stages.value): blocks})
    for constant, most in loads.items():
        if constant in launch.constants and code.argument(constant) is None:
            name = code.unused_name(constant.lower())
            return Knob(
                Kind.DEPTH, name, f"{name} = {launch.constants[constant]}", f"{constant}={name}", constant, most
            )
    return None


def _pipelines(kernel: Kernel | None) -> bool:
    """A launch's `num_stages` changes the code only for loops that feed a `tl.dot`."""
    return kernel is not None and any(map(kernel.loops_around, kernel.calls("tl.dot")))


def _option_knob(code: LaunchCode, launch: Launch, kind: Kind, place: int) -> Knob | None:
    own_name = f"{launch.in_pass}_{kind.removeprefix('num_')}"
    if (given := code.argument(kind)) is not None:
        if not all(code.is_settled(name, place) for name in code.locals_in(given)):
            return None
        if (
            isinstance(given, cst.Name)
            and code.is_settled(own := given.value, place)
            and not code.is_read_afterwards(own)
        ):
            return Knob(kind, own)
        # The variable is used again, perhaps by the other pass, so this launch gets one of its own.
        name = code.unused_name(own_name)
        return Knob(kind, name, setup=f"{name} = {standalone(given)}", argument=f"{kind}={name}")
    if code.has_options:
        return code.option(kind, kind.value, place)
    if kind is Kind.WARPS:
        name = code.unused_name(kind.value, own_name)
        return Knob(kind, name, setup=f"{name} = {launch.num_warps}", argument=f"{kind}={name}")
    # The default number of stages differs between vendors, so it stays unsaid.
    name = code.unused_name("launch_options")
    return Knob(kind, f'{name}["{kind}"]', setup=f"{name} = {{}}", argument=f"**{name}")
