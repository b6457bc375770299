"""Chooses the cases for a smoke test and for a full verification."""

import math
from collections.abc import Iterator

from liger_perf_workflows.cases import Case, Casebook, TensorSpec, Twist, distinct
from liger_perf_workflows.machine import Machine
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.shapes import Shapes
from liger_perf_workflows.stress import stretches
from liger_perf_workflows.stress.sizing import FEW_ROWS, Sizing, implied_elements, modest, other_axes, within_means
from liger_perf_workflows.stress.twists import ignorable_labels, twisted

_SHAPES_PER_FLAGS = 2
# Each set of flags is compiled three times. Those that add a value not yet covered are kept regardless.
_MOST_FLAG_SETS = 24


def smoke_cases(witnesses: list[Case], shapes: Shapes, casebook: Casebook, machine: Machine) -> list[Case]:
    """`witnesses` are timed cases on which the proposer expects its edit to run."""
    sizing = Sizing(machine, casebook)
    return [sizing.runnable(modest(case)) for case in witnesses or [shapes.headline]]


def verification_cases(
    witnesses: list[Case], shapes: Shapes, casebook: Casebook, machine: Machine, patch: Patch
) -> list[Case]:
    sizing, smoke = Sizing(machine, casebook), smoke_cases(witnesses, shapes, casebook, machine)
    groups = flag_groups(casebook.tests, sizing)
    if sizing.interpreted:
        recorded = [sizing.shrunk(group[-1]) for group in groups]
        recorded += [sizing.thinned(case).resized(rows=FEW_ROWS) for case in shapes.every]
    else:
        recorded = [modest(case) for group in groups for case in group[-_SHAPES_PER_FLAGS:]]
        recorded += [*map(modest, shapes.every), *(_at_size_of(smoke[0], group[-1]) for group in groups)]
    others = map(within_means, [*recorded, *_stretched(smoke, groups, shapes, sizing, patch)])
    if sizing.interpreted:
        # The interpreter does get float16 right, and some faults show only in 16 bits.
        half = sizing.scaled(modest((witnesses or [shapes.headline])[0])).converted(("bfloat16",), "float16")
        last = [half, next(stretches.odd_sizes(half, sizing))] * half.has_half
    else:
        # Last, since they are slow and may cost a process its GPU.
        last = list(stretches.gpu_only(smoke[0]))
    # The first case is run several times over, for the checks that need runs of their own.
    first = [smoke[0].resized(rows=min(smoke[0].rows, FEW_ROWS))] * sizing.interpreted
    return distinct([*first, *smoke, *(sizing.typed(case) for case in others if sizing.affords(case)), *last])


def sanitizer_cases(witnesses: list[Case], shapes: Shapes, casebook: Casebook, machine: Machine) -> list[Case]:
    """Few, since it is slow: each witness, and the same at odd sizes, where a lost mask shows."""
    sizing, smoke = Sizing(machine, casebook), smoke_cases(witnesses, shapes, casebook, machine)
    return distinct([case for base in smoke for case in (base, next(stretches.odd_sizes(base, sizing)))])


def flag_groups(tests: list[Case], sizing: Sizing) -> list[list[Case]]:
    """The tests' calls that differ only in size, each group from small to large."""
    by_flags: dict[str, list[Case]] = {}
    for case in sorted(tests, key=lambda case: case.main.elements):
        if sizing.affords(sizing.shrunk(case)):
            by_flags.setdefault(sizing.typed(case).flags, []).append(case)
    waiting = list(by_flags.values())
    chosen: list[list[Case]] = []
    covered: set[str] = set()
    while waiting:
        best = max(waiting, key=lambda group: len(_choices(group[0]) - covered))
        if len(chosen) >= _MOST_FLAG_SETS and _choices(best[0]) <= covered:
            break
        covered |= _choices(best[0])
        chosen.append(waiting.pop(waiting.index(best)))
    return chosen


def _stretched(
    smoke: list[Case], groups: list[list[Case]], shapes: Shapes, sizing: Sizing, patch: Patch
) -> Iterator[Case]:
    base, tests = smoke[0], [sizing.shrunk(group[-1]) for group in groups]
    other_ops = {test.op: test for test in reversed(tests) if test.op != base.op}
    # Beside large weights the rows get cut, so a test's small ones stand in for the cases of many rows.
    has_large_weights = implied_elements(base) > base.main.elements
    lighter = [test for test in sizing.casebook.tests if test.op == base.op and has_large_weights]
    for case in (*smoke, *other_ops.values(), *sorted(lighter, key=implied_elements)[:1]):
        yield from stretches.odd_sizes(case, sizing)
    widest = max(case.width for case in shapes.every)
    yield from stretches.block_edges(base, widest)
    yield from stretches.around(base, patch, widest, sizing)
    yield from stretches.hidden_shapes(base, patch.digest)
    yield from stretches.values_and_layouts(base, sizing)
    if labelled := next((case for case in (base, *tests) if ignorable_labels(case)), None):
        enough = labelled.resized(rows=max(labelled.rows, 4 * FEW_ROWS))
        yield from (twisted(enough, twist).named("stretched") for twist in (Twist.SOME_IGNORED, Twist.ALL_IGNORED))


def _choices(case: Case) -> set[str]:
    described = [(arg.dtype, arg.requires_grad, arg.order) if isinstance(arg, TensorSpec) else arg for arg in case.args]
    return {repr((case.op, index, each)) for index, each in enumerate(described)}


def _at_size_of(witness: Case, test: Case) -> Case:
    """A test's flags and dtypes at a size that reaches the edit."""
    rows = math.ceil(witness.rows * other_axes(witness) / other_axes(test))
    return test.resized(rows=rows, width=witness.width)
