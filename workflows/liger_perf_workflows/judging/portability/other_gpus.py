"""What a variant does on the GPUs that it wasn't measured on: whether it launches, and whether it is the same."""

from dataclasses import dataclass

from liger_perf_workflows.cases.case import Case, Casebook, distinct
from liger_perf_workflows.judging.calls.sizing import Sizing, modest
from liger_perf_workflows.judging.calls.timed_shapes import Shapes
from liger_perf_workflows.judging.portability.targets import TARGETS
from liger_perf_workflows.judging.stress.flag_groups import covering, flag_sets
from liger_perf_workflows.judging.stress.thresholds import new_thresholds
from liger_perf_workflows.lab.experiments import Build, BuildFor, Step
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.patch import Patch

# A changed kernel is part of strictly less work if the call then moves at most this share of the bytes.
_CLEARLY_LESS = 0.9
_A_FEW_NUMBERS_BYTES = 64
_WIDEST = 2**20


@dataclass(frozen=True)
class Spread:
    """How a variant changes what unmeasured GPUs run."""

    targets: list[str]
    kernels: set[str]
    # The launches themselves are others, or PyTorch does more.
    on_the_host: bool
    # The first thing that it can't launch there.
    fault: str


def launch_fault(
    lab: Lab, kernel: str, patch: Patch, shapes: Shapes, casebook: Casebook, is_new: bool = False, parts: int = 1
) -> str:
    """Empty if it compiles and fits wherever the original does, or everywhere if the op is new.

    `parts` are those that the op splits a row into. Its thresholds are widths of one.
    """
    machine = lab.machine(kernel)
    cases = dict.fromkeys(TARGETS, _widest_cases(patch, shapes, machine, parts))
    if machine.simulated:
        # The interpreter takes any Python, so each flag's code has yet to meet the compiler.
        tests = covering(flag_sets(casebook.tests, Sizing(machine, casebook)))
        home = next(name for name, each in TARGETS.items() if each.capability == machine.capability)
        cases[home] = distinct([*cases[home], *(case.in_dtype("bfloat16") for case in (shapes.headline, *tests))])
    wanted = BuildFor(kernel=kernel, patch=Patch(files={}) if is_new else patch, cases_by_target=cases, is_new=is_new)
    return _first_fault(lab.run(wanted).builds if patch.files else [])


def spread_of(lab: Lab, kernel: str, patch: Patch, shapes: Shapes) -> Spread | None:
    """None if every GPU of another family runs what it ran before, or strictly less."""
    machine = lab.machine(kernel)
    cases = {
        name: _widest_cases(patch, shapes, machine) for name, its in TARGETS.items() if its.family != machine.family
    }
    builds = lab.run(BuildFor(kernel=kernel, patch=patch, cases_by_target=cases, compare_code=True)).builds
    if not (changed := [build for build in builds if build.fault or not _is_harmless(build)]):
        return None
    kernels = {step.name for build in changed for step in build.variant if step.code and step not in build.original}
    on_the_host = any(_differs_on_the_host(build) for build in changed)
    return Spread(
        list(dict.fromkeys(_named(build.target) for build in changed)), kernels, on_the_host, _first_fault(builds)
    )


def _first_fault(builds: list[Build]) -> str:
    return next((f"At {b.label} it can't launch on {_named(b.target)}: {b.fault}" for b in builds if b.fault), "")


def _widest_cases(patch: Patch, shapes: Shapes, machine: Machine, parts: int = 1) -> list[Case]:
    """The most rows at each width, in fp32, which needs most shared memory."""
    by_width = {case.width: case for case in sorted(shapes.every, key=lambda case: case.rows)}
    sizes = sorted(size for size in new_thresholds(patch, machine.multiprocessors) if size <= _WIDEST)
    at_thresholds = [shapes.headline.resized(width=width * parts) for size in sizes for width in (size, 2 * size)]
    # A bound on the rows may grow with the GPU's multiprocessors.
    at_thresholds += [shapes.headline.resized(rows=rows) for rows in (2, 4 * max(case.rows for case in shapes.every))]
    cases = [*by_width.values(), *map(modest, at_thresholds)]
    return distinct([shapes.headline, *(case.in_dtype("float32") for case in cases)])


def _is_harmless(build: Build) -> bool:
    before, after = (sum(step.bytes for step in steps) for steps in (build.original, build.variant))
    if _launches(build.variant) == _launches(build.original):
        return after <= before + _A_FEW_NUMBERS_BYTES
    known = {step.name for step in build.original}
    return after <= _CLEARLY_LESS * before and all(name in known for name, _ in _launches(build.variant))


def _differs_on_the_host(build: Build) -> bool:
    def outline(steps: list[Step]) -> list[tuple[str, int]]:
        return [(step.name, 0 if step.code else step.bytes) for step in steps]

    return outline(build.variant) != outline(build.original)


def _launches(steps: list[Step]) -> list[tuple[str, str]]:
    return [(step.name, step.code) for step in steps if step.code]


def _named(target: str) -> str:
    return f"{target} ({TARGETS[target].gpu.removeprefix('simulated ')})"
