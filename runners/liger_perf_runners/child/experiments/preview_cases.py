"""Where each case would go, seen with its launches skipped."""

import math
from typing import Any

import torch

from liger_perf_runners.child.ops.tensors import new_memory_holds
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.autotuning import use_first_configs
from liger_perf_runners.child.toolchain.launch_hooks import constants_of, watching
from liger_perf_runners.child.verification.playing.probing import Marks
from liger_perf_runners.child.verification.playing.runs import rehearse
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.coverage.probes import probed
from liger_perf_workflows.lab.experiments import Preview, PreviewCases, Previews


def preview_cases(experiment: PreviewCases, task: ChildTask) -> Previews:
    assert experiment.patch is not None
    use_first_configs()
    marks, sides = Marks(experiment.places, None), {place.is_removed for place in experiment.places.values()}
    patches = (probed(experiment.patch, experiment.places, removed, None) for removed in sorted(sides))
    versions = [Version(task, experiment.kernel, patch) for patch in patches]

    def preview(case: Case) -> Preview | None:
        launched: dict[str, list[str]] = {}
        programs: list[int] = []

        def note(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
            given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
            flags = [f"{name}={given.get(name)}" for name in constants_of(kernel)]
            dtype = next((str(each.dtype) for each in given.values() if torch.is_tensor(each)), "")
            launched[kernel.__name__] = [dtype, *(each for each in flags if "BLOCK" not in each)]
            programs.append(math.prod(grid(given) if callable(grid) else grid))
            return False

        marks.take()
        try:
            with watching(note), new_memory_holds(0):
                for version in versions:
                    rehearse(case, version, task.device, lambda value: value, None)
        except Exception:
            return None
        reached = sorted(number for number in marks.take() if experiment.places[number].counts_at(case))
        return Preview(reached=reached, launched=launched, programs=max(programs, default=0))

    return Previews(cases=list(map(preview, experiment.cases)))
