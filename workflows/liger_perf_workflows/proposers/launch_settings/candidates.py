"""The settings worth trying at a site."""

from itertools import product

from liger_perf_workflows.measurement import Launch
from liger_perf_workflows.proposers.launch_settings.sites import Kind, Site

# The knobs that change, each with its value; for the grid, a multiple of its width.
Setting = tuple[tuple[Kind, int], ...]

_VALUES = {
    Kind.GRID: (2, 3, 4, 8),
    Kind.BLOCK: (512, 1024, 2048, 4096, 8192, 16384, 32768),
    Kind.WARPS: (1, 2, 4, 8, 16, 32),
    Kind.STAGES: (2, 3, 4, 5),
}
# With more than this for each thread, the registers spill and the compiler takes minutes.
_MOST_ELEMENTS_PER_THREAD = 64
_FEWEST_ELEMENTS_PER_THREAD = 2
_WARP = 32
# How many times larger or smaller than the original a value may be.
_REACH = {Kind.BLOCK: 32, Kind.WARPS: 4, Kind.STAGES: 4}


def candidates(site: Site, launch: Launch) -> list[Setting]:
    options = [[None, *_values(site, launch, kind)] for kind in site.knobs]
    settings = [
        tuple((kind, value) for kind, value in zip(site.knobs, values, strict=True) if value)
        for values in product(*options)
    ]
    return [setting for setting in settings if setting and _fits(site, launch, dict(setting))]


def original_value(site: Site, launch: Launch, kind: Kind) -> int:
    if kind is Kind.BLOCK:
        return launch.constants[site.knobs[kind].constant]
    return {Kind.GRID: 1, Kind.WARPS: launch.num_warps, Kind.STAGES: launch.num_stages}[kind]


def _values(site: Site, launch: Launch, kind: Kind) -> list[int]:
    if kind is Kind.GRID:
        return list(_VALUES[kind])
    own = original_value(site, launch, kind)
    largest = 2 * own if kind is Kind.BLOCK else own * _REACH[kind]
    return [value for value in _VALUES[kind] if own / _REACH[kind] <= value <= largest]


def _fits(site: Site, launch: Launch, values: dict[Kind, int]) -> bool:
    if Kind.BLOCK not in values and Kind.WARPS not in values:
        return True
    blocks = [value for name, value in launch.constants.items() if "BLOCK" in name.upper()]
    if not blocks:
        return True
    per_thread = values.get(Kind.BLOCK, max(blocks)) / (values.get(Kind.WARPS, launch.num_warps) * _WARP)
    original = max(blocks) / (launch.num_warps * _WARP)
    return min(_FEWEST_ELEMENTS_PER_THREAD, original) <= per_thread <= max(_MOST_ELEMENTS_PER_THREAD, original)
