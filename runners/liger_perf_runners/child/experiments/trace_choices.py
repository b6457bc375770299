"""Which values the host chooses, and what becomes of its launches and products when one of them is doubled."""

import builtins
import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from liger_perf_runners.child.ops.calls import Inputs
from liger_perf_runners.child.ops.host_work import counting_host_work
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.launch_hooks import skipping_launches, watching
from liger_perf_runners.child.toolchain.shapes_only import ShapesOnly
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.experiments import CHOICE_FUNCTION, TraceChoices
from liger_perf_workflows.lab.host_choices import Choices, Chosen, Workload


@dataclass
class _Chooser:
    doubled: int | None = None
    chosen: dict[int, Chosen] = field(default_factory=dict)

    def __call__(self, number: int, value: Any, variables: dict[str, Any]) -> Any:
        if type(value) is not int:
            return value
        sizes = {name: its for name, its in variables.items() if type(its) is int}
        sizes |= {f"{name}.shape[-1]": its.shape[-1] for name, its in variables.items() if getattr(its, "ndim", 0)}
        self.chosen.setdefault(number, Chosen(value=value, sizes=sizes))
        return 2 * value if number == self.doubled else value


def trace_choices(experiment: TraceChoices, task: ChildTask) -> Choices:
    version = Version(task, experiment.kernel, experiment.patch)

    def run(case: Case, doubled: int | None = None) -> tuple[dict[int, Chosen], Workload]:
        setattr(builtins, CHOICE_FUNCTION, chooser := _Chooser(doubled))
        return chooser.chosen, _workload(Inputs(case, task.device, version, filled=False), version)

    with skipping_launches(), ShapesOnly():  # type: ignore[no-untyped-call]
        first, *others = experiment.cases
        chosen, workload = run(first)
        doubled = {}
        for number in chosen:
            with suppress(Exception):
                doubled[number] = run(first, number)[1]
        elsewhere = [run(case)[0] for case in others]
    return Choices(chosen=[chosen, *elsewhere], workload=workload, doubled=doubled)


def _workload(inputs: Inputs, version: Version) -> Workload:
    call, grids = inputs.call(version), list[tuple[str, int]]()

    def note(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
        grids.append((kernel.__name__, math.prod(grid(given) if callable(grid) else grid)))
        return False

    with watching(note), counting_host_work(call) as counter:
        call.run()
    programs: Counter[str] = Counter()
    for name, count in grids:
        programs[name] += count
    return Workload(
        launches=len(grids) + counter.work.launches,
        operations=sum(each.count * each.operations for each in counter.work.products),
        programs=programs,
        results=[tuple(each.shape) for each in (*call.outputs, *call.gradients) if each is not None],
    )
