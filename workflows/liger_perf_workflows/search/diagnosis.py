"""What a trace says about where the time goes, and what to try first."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.readings import CaseTrace, Launch, Product, Reading
from liger_perf_workflows.request import Pass
from liger_perf_workflows.search.records import Profile, SearchRecord

AT_THE_LIMIT = 0.98
_NEAR_THE_LIMIT = 0.85
_BUSY_COMPUTE_PERCENT = 80
# Below this, a call's GPU time is mostly the cost of starting kernels.
_LAUNCH_BOUND_US = 15
_LARGE_HELPER_SHARE = 0.25
# A kernel with less of the time than this can't be what limits the op.
_SMALL_SHARE = 0.1
# A product with fewer rows than this spends about as long on reading its other matrix as on its arithmetic.
_THIN = 512
_PRODUCT_KERNEL = re.compile(r"gemm|gemv|nvjet|cutlass|xmma|cublas", re.IGNORECASE)
_REDUCTIONS = {"sum", "max", "min", "argmax", "argmin", "reduce", "cumsum", "sort"}


class Cause(StrEnum):
    SPILLS = "spills"
    FEW_PROGRAMS = "too few programs"
    REGISTERS = "many registers"
    HELPER_PASSES = "helper passes"
    THIN_PRODUCTS = "thin products"
    HOST = "host time"


@dataclass(frozen=True)
class Finding:
    cause: Cause
    problem: str
    strategy: str
    # False where the strategy needs a change to the kernel's source, which the sweep doesn't make.
    by_sweep: bool


def tier(trace: CaseTrace, sources: list[str]) -> str:
    launches = trace.reading.launches
    names = {launch.name for launch in launches}
    functions = [
        node for source in sources for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)
    ]
    kernels = [function for function in functions if function.name in names]
    used = {node.attr for kernel in kernels for node in ast.walk(kernel) if isinstance(node, ast.Attribute)}
    if "dot" in used or len(names) > 2 or any(work.operations for work in trace.work.values()):
        return "fused"
    return "reduction" if used & _REDUCTIONS else "element-wise"


def bound(profile: Profile) -> str | None:
    """None in a dry run: it takes times to tell."""
    trace, ceilings = profile.traces.of(profile.shapes.headline), profile.traces.ceilings
    if ceilings is None:
        return None
    if trace.reading.cost(Pass.FULL) < _LAUNCH_BOUND_US:
        return "host"
    if _thin_products(trace):
        return "memory"
    moving = sum(work.bytes_moved for work in trace.work.values()) / ceilings.bytes_per_us
    if sum(work.operations for work in trace.work.values()) / ceilings.operations_per_us > moving:
        return "compute"
    if moving / trace.reading.cost(Pass.FULL) >= _NEAR_THE_LIMIT or _helper_share(trace) > _LARGE_HELPER_SHARE:
        return "memory"
    busy = (each.get("compute", 0) > _BUSY_COMPUTE_PERCENT for each in profile.counters.by_kernel.values())
    return "compute" if any(busy) else "latency"


def findings(profile: Profile | SearchRecord, scope: Pass) -> list[Finding]:
    """The pass that is furthest from its limit comes first."""
    trace = profile.traces.of(profile.shapes.headline)

    def excess(launch: Launch) -> float:
        return trace.reading.cost(launch.in_pass) - (profile.traces.limit_us(trace.case, launch.in_pass) or 0)

    def has_room(launch: Launch) -> bool:
        return (profile.traces.share_of_limit(trace.case, trace.reading, launch.in_pass) or 0) < AT_THE_LIMIT

    launches = [each for each in trace.reading.launches if scope in (Pass.FULL, each.in_pass) and has_room(each)]
    launches = [each for each in launches if _share_of(trace, each.name) >= _SMALL_SHARE]
    found = [finding for launch in sorted(launches, key=excess, reverse=True) for finding in _about(launch)]
    if (share := _helper_share(trace)) > _LARGE_HELPER_SHARE:
        problem = f"PyTorch's own kernels around the Triton ones take {share:.0%} of the time"
        found.insert(0, Finding(Cause.HELPER_PASSES, problem, "fold PyTorch's passes into the kernel", by_sweep=False))
    thin = [each for each in _thin_products(trace) if scope in (Pass.FULL, each.in_pass)]
    first = [_about_thin(trace, thin)] if thin else []
    last = [_about_the_host(trace.reading)] if trace.reading.is_host_bound and scope is Pass.FULL else []
    return list(dict.fromkeys([*first, *found, *last]))


def _thin_products(trace: CaseTrace) -> list[Product]:
    """Those that read one of the op's arguments again for each chunk of a few rows."""
    products = (each for each in trace.reading.host_work.products if each.reads is not None and each.count > 1)
    return [each for each in products if _chunk_rows(each) < _THIN and _is_of_a_chunk(each, trace.case)]


def _chunk_rows(product: Product) -> int:
    """The side that the argument lacks. The argument is the larger matrix, so it has the longer outer side."""
    return min(product.sides[0], product.sides[2])


def _is_of_a_chunk(product: Product, case: Case) -> bool:
    """Nothing can widen a matrix that has all the rows already, or that is a whole argument too."""
    rows = _chunk_rows(product)
    is_an_argument = any(sorted(each.shape) == sorted((rows, product.sides[1])) for each in case.tensors)
    return not is_an_argument and rows != case.rows_in_all


def _about_thin(trace: CaseTrace, thin: list[Product]) -> Finding:
    worst = max(thin, key=lambda each: each.count * each.bytes_moved)
    others = sum(each.count for each in thin) - worst.count
    problem = (
        f"in {worst.in_pass}, {worst.count} thin products of {_chunk_rows(worst)} rows each read the whole of "
        f"{trace.case.name_of(worst.reads or 0)} again{f', and {others} more are like them' * bool(others)}"
    )
    products = (each for each in trace.reading.host_work.products if each.sides and each.reads is None)
    if adding := sum(each.count for each in products if each.count > 1 and each.sides[1] == _chunk_rows(worst)):
        problem += f". Another {adding} each go over the whole of a result to add so few rows to it"
    return Finding(Cause.THIN_PRODUCTS, problem, "larger chunks, as far as memory allows", by_sweep=True)


def _about_the_host(reading: Reading) -> Finding:
    work = reading.host_work
    problem = (
        f"the host takes longer than the GPU (launches: {reading.launch_count}, allocations: {work.allocations}, "
        f"synchronizations: {work.synchronizations})"
    )
    return Finding(Cause.HOST, problem, "fewer launches, allocations and synchronizations", by_sweep=False)


def _about(launch: Launch) -> Iterator[Finding]:
    if launch.spill_bytes:
        problem = f"{launch.in_pass} spills {launch.spill_bytes} bytes a thread"
        yield Finding(Cause.SPILLS, problem, _other_settings(launch), by_sweep=True)
        yield Finding(Cause.SPILLS, problem, f"column tiles or shorter live ranges in {launch.in_pass}", by_sweep=False)
    if launch.occupancy < 0.75 * launch.possible_occupancy:
        problem = f"{launch.in_pass} has too few programs, and keeps {launch.occupancy:.0%} of the GPU's threads busy"
        yield Finding(Cause.FEW_PROGRAMS, problem, f"a wider grid in {launch.in_pass}", by_sweep=True)
    elif launch.possible_occupancy <= 0.5:
        problem = (
            f"{launch.in_pass} needs {launch.registers} registers a thread, so only "
            f"{launch.occupancy:.0%} of the GPU's threads can run"
        )
        yield Finding(Cause.REGISTERS, problem, _other_settings(launch), by_sweep=True)


def _other_settings(launch: Launch) -> str:
    return f"another number of warps or block size in {launch.in_pass}"


def _share_of(trace: CaseTrace, kernel: str) -> float:
    """1 where nothing was timed."""
    total = sum(each.us for each in trace.reading.activities)
    return sum(each.us for each in trace.reading.activities if each.name == kernel) / total if total else 1


def _helper_share(trace: CaseTrace) -> float:
    """A product is the op's own work, and no helper."""
    names = {each.name for each in trace.reading.activities} - {launch.name for launch in trace.reading.launches}
    return sum(_share_of(trace, name) for name in names if not _PRODUCT_KERNEL.search(name))
