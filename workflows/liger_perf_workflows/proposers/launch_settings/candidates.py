"""The settings worth trying at a site."""

from itertools import product

from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.readings import Launch
from liger_perf_workflows.proposers.launch_settings.knobs import Kind
from liger_perf_workflows.proposers.launch_settings.sites import Site

# The knobs that change, each with its value; for the grid, a multiple of its width.
Setting = tuple[tuple[Kind, int], ...]

_VALUES = {
    Kind.GRID: (2, 3, 4, 8),
    Kind.BLOCK: (512, 1024, 2048, 4096, 8192, 16384, 32768),
    Kind.WARPS: (1, 2, 4, 8, 16, 32),
    Kind.STAGES: (2, 3, 4, 5),
    Kind.DEPTH: (2, 3, 5),
}
# With more than this for each thread, the registers spill and the compiler takes minutes.
_MOST_ELEMENTS_PER_THREAD = 64
_FEWEST_ELEMENTS_PER_THREAD = 2
# With a block of its own choice, the sweep has no need of the extremes.
_ELEMENTS_PER_THREAD_IN_A_TILE = (4, 32)
_WARP = 32
# How many times larger or smaller than the original a value may be.
_REACH = {Kind.BLOCK: 32, Kind.WARPS: 4, Kind.STAGES: 4}
# Unless a kernel has blocks along other axes too.
_ALWAYS_IN_REACH = 8192
# Settings also apply to dtypes that weren't timed, so they have to fit with the widest.
_WIDEST_ELEMENT_BYTES = 4
_USABLE_SHARED_MEMORY = 0.85


def candidates(site: Site, launch: Launch, machine: Machine) -> list[Setting]:
    options = [[None, *_values(site, launch, kind)] for kind in site.knobs]
    settings = [
        tuple((kind, value) for kind, value in zip(site.knobs, values, strict=True) if value)
        for values in product(*options)
    ]
    return [
        setting
        for setting in settings
        if setting
        and _fits(site, launch, dict(setting))
        and _can_load_ahead(site, launch, dict(setting), machine)
        # Fewer warps may spill less and still be slower, since they hide less latency. A dry run can't count that.
        and not (machine.simulated and dict(setting).get(Kind.WARPS, launch.num_warps) < launch.num_warps)
    ]


def original_value(site: Site, launch: Launch, kind: Kind) -> int:
    if kind in (Kind.BLOCK, Kind.DEPTH):
        return launch.constants[site.knobs[kind].constant]
    return {Kind.GRID: 1, Kind.WARPS: launch.num_warps, Kind.STAGES: launch.num_stages}[kind]


def _values(site: Site, launch: Launch, kind: Kind) -> list[int]:
    if kind in (Kind.GRID, Kind.DEPTH) or (kind is Kind.WARPS and Kind.BLOCK in site.knobs):
        return list(_VALUES[kind])
    own = original_value(site, launch, kind)
    largest = own * _REACH[kind]
    if kind is Kind.BLOCK:
        largest = max(2 * own, _ALWAYS_IN_REACH * site.knobs[kind].is_only_axis)
        largest = largest if site.knobs[kind].is_masked else own
        if site.width_name:
            # Past the end of the row, a larger block only adds idle lanes.
            largest = min(largest, max(own, 2 * launch.integers[site.width_name] - 1))
    return [value for value in _VALUES[kind] if own / _REACH[kind] <= value <= largest]


def _block(site: Site, launch: Launch, values: dict[Kind, int]) -> int:
    """0 for a kernel that has none."""
    own = site.knobs[Kind.BLOCK].constant if Kind.BLOCK in site.knobs else None
    blocks = [value for name, value in launch.constants.items() if name == own or name in launch.blocks]
    return values.get(Kind.BLOCK, max(blocks, default=0))


def _fits(site: Site, launch: Launch, values: dict[Kind, int]) -> bool:
    if not values.keys() & {Kind.BLOCK, Kind.WARPS} or not _block(site, launch, {}):
        return True
    per_thread = _block(site, launch, values) / (values.get(Kind.WARPS, launch.num_warps) * _WARP)
    if {Kind.BLOCK, Kind.WARPS} <= values.keys():
        return _ELEMENTS_PER_THREAD_IN_A_TILE[0] <= per_thread <= _ELEMENTS_PER_THREAD_IN_A_TILE[1]
    original = _block(site, launch, {}) / (launch.num_warps * _WARP)
    return min(_FEWEST_ELEMENTS_PER_THREAD, original) <= per_thread <= max(_MOST_ELEMENTS_PER_THREAD, original)


def _can_load_ahead(site: Site, launch: Launch, values: dict[Kind, int], machine: Machine) -> bool:
    """Loads in flight wait in shared memory, so it takes a bound on the width to be sure that they fit."""
    if Kind.DEPTH not in values:
        return True
    block = _block(site, launch, values)
    waiting = (values[Kind.DEPTH] - 1) * site.knobs[Kind.DEPTH].loads * block * _WIDEST_ELEMENT_BYTES
    fits = (
        site.width_name is not None and 0 < waiting <= machine.shared_bytes_per_multiprocessor * _USABLE_SHARED_MEMORY
    )
    # It stands in for a much wider grid, and changes little about the best number of warps.
    warps = values.get(Kind.WARPS, launch.num_warps)
    per_thread = block / (warps * _WARP)
    is_usual = per_thread in (8, 16) if Kind.BLOCK in values else 0.5 <= warps / launch.num_warps <= 2
    return fits and is_usual and values.get(Kind.GRID, 1) in (1, 2, 4)
