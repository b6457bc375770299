"""How often unchanged code is called faster or slower, and how often a real 3% slowdown is caught.

    python -m benchmarks.noise [KERNEL ...]

The slowdown is one more kernel at the start of forward, sized by long measurements to cost about 3%.
"""

import sys
import time
from collections import Counter
from itertools import cycle, islice

import libcst
from libcst import matchers

from benchmarks import common
from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.cases.case import Case, Casebook
from liger_perf_workflows.judging.calls.timed_shapes import choose_shapes
from liger_perf_workflows.judging.speed.ratios import Ratio, speedup
from liger_perf_workflows.lab.experiments import Measure, RecordScript
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.request import Pass

KERNELS = ["rms_norm", "layer_norm", "geglu", "softmax", "relu_squared"]
UNCHANGED_COMPARISONS, SLOWED_COMPARISONS = 40, 12
SLOWDOWN, SLOWDOWN_WITHIN = 0.03, 0.003
# Only where the search for the delay's length starts, and how it steps.
FIRST_STEPS, LAUNCH_IN_STEPS, MOST_ADJUSTMENTS = 1200, 600, 6
# It leaves the caches alone, so its cost grows evenly with its steps.
DELAY = """

@triton.jit(do_not_specialize=["steps"])
def _delay(cell, steps):
    value = tl.load(cell)
    for _ in range(steps):
        value = value * 0.5 + 1.0
    tl.store(cell, value)
"""


def with_delay(lab: Lab, kernel: str, steps: int) -> Patch:
    def prepend(function: libcst.FunctionDef, _: object) -> libcst.FunctionDef:
        launch = libcst.parse_statement(f"_delay[(1,)](torch.empty(1, device='cuda'), {steps})")
        return function.with_deep_changes(function.body, body=[launch, *function.body.body])

    source = lab.read(kernel_file(kernel))
    slowed = matchers.replace(libcst.parse_module(source), matchers.FunctionDef(name=matchers.Name("forward")), prepend)
    return Patch(files={kernel_file(kernel): FileChange(before=source, after=slowed.code + DELAY)})


def compare(lab: Lab, kernel: str, patch: Patch, cases: list[Case], rounds: int = 24) -> list[Ratio]:
    measured = lab.run(Measure(kernel=kernel, patch=patch, cases=cases, rounds=rounds)).cases
    return [speedup(each, Pass.FULL) for each in measured]


def slowed_by_three_percent(lab: Lab, kernel: str, case: Case) -> tuple[Patch, float]:
    steps = FIRST_STEPS
    for _ in range(MOST_ADJUSTMENTS):
        patch = with_delay(lab, kernel, steps)
        slowdown = compare(lab, kernel, patch, [case], rounds=48)[0].worse_by
        if abs(slowdown - SLOWDOWN) <= SLOWDOWN_WITHIN:
            break
        steps = max(round((steps + LAUNCH_IN_STEPS) * SLOWDOWN / max(slowdown, SLOWDOWN / 8)) - LAUNCH_IN_STEPS, 0)
    return patch, slowdown


def main() -> int:
    arguments = common.parser(__doc__, "Kernels").parse_args()
    results = common.Results(arguments.out / "noise.json")
    with open_lab(common.checkout(arguments), "0.8.7", arguments.device) as lab:
        for kernel in arguments.names or KERNELS:
            casebook = Casebook(script=lab.run(RecordScript(kernel=kernel)), tests=[])
            machine, shapes = lab.machine(kernel), choose_shapes(casebook, SearchRequest(kernel=kernel))
            cases, started = list(islice(cycle(shapes.regime), UNCHANGED_COMPARISONS)), time.monotonic()
            ratios = compare(lab, kernel, Patch(files={}), cases)
            seconds = (time.monotonic() - started) / len(cases)
            patch, slowdown = slowed_by_three_percent(lab, kernel, shapes.headline)
            slowed = Counter(
                each.verdict for each in compare(lab, kernel, patch, [shapes.headline] * SLOWED_COMPARISONS)
            )
            row = {
                "unchanged": Counter(each.verdict for each in ratios),
                "ratios": [
                    f"{case.label}: {each.value:.4f} ±{each.margin:.4f}"
                    for case, each in zip(cases, ratios, strict=True)
                ],
                "seconds_for_each": round(seconds, 2),
                "slowdown": round(slowdown, 4),
                "slowed": slowed,
                "machine": machine.model_dump(),
            }
            results.add(kernel, row | {"holds": abs(slowdown - SLOWDOWN) <= SLOWDOWN_WITHIN})
    rows = results.added.values()
    unchanged, slowed = (sum((row[key] for row in rows), Counter()) for key in ("unchanged", "slowed"))
    false_alarms, caught = (
        (unchanged["faster"] + unchanged["slower"]) / unchanged.total(),
        slowed["slower"] / slowed.total(),
    )
    print(f"False alarms: {false_alarms:.1%} of {unchanged.total()}. Caught: {caught:.1%} of {slowed.total()}.")
    return int(results.exit_status or false_alarms > 0.01 or caught < 0.95)


if __name__ == "__main__":
    sys.exit(main())
