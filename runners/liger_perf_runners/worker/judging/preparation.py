"""Loads a version for verification, and compiles on all cores what its cases will launch."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from liger_perf_runners.assignment import Assignment
from liger_perf_runners.worker.autotuning import untuned, use_first_configs
from liger_perf_runners.worker.calls import Call, differentiable, op_of
from liger_perf_runners.worker.compiler import Compiler, ignore_line_numbers
from liger_perf_runners.worker.failures import context_is_lost
from liger_perf_runners.worker.identify import real_gpu
from liger_perf_runners.worker.judging.idle_memory import give_memory_back
from liger_perf_runners.worker.judging.reference import for_reference
from liger_perf_runners.worker.judging.runs import Change
from liger_perf_runners.worker.launches import precompile
from liger_perf_runners.worker.tensors import laid_out, make_arguments, make_upstream
from liger_perf_runners.worker.versions import Instrument, Version
from liger_perf_workflows.cases import Case
from liger_perf_workflows.experiments import Verify
from liger_perf_workflows.patch import Patch


class CaseBreaksGpu(Exception):
    def __init__(self, case: Case) -> None:
        super().__init__(f"it leaves the GPU unusable at {case.label}")
        self.case = case


def compile_ahead(
    experiment: Verify, assignment: Assignment, patch: Patch | None = None, instrument: Instrument | None = None
) -> Version:
    """Without a patch, it compiles for the reference too."""
    if not assignment.simulated:
        # A GPU too full to start on must not pass for one that the first case broke.
        torch.cuda.synchronize()
    ignore_line_numbers()
    use_first_configs()
    version = Version(assignment, experiment.kernel, patch, instrument)

    def call(case: Case, change: Change, tuned_for: str = "") -> None:
        args = [change(arg) for arg in make_arguments(case, "cuda", filled=False)]
        with untuned(tuned_for):
            (made := Call(op_of(case, version), args, [], differentiable(case, args))).forward()
            outputs = [output for output in made.outputs if output.requires_grad]
            made.upstream = [laid_out(make_upstream(each, "cuda", 0, filled=False), case.twist) for each in outputs]
            made.backward()

    def calls() -> Iterator[Callable[[], None]]:
        for case in (case for case in experiment.cases if not case.is_huge):
            yield partial(call, case, partial(laid_out, twist=case.twist), case.label)
            if patch is None and case.has_half:
                yield partial(call, case, for_reference(raised=True))
            if context_is_lost("cuda"):
                raise CaseBreaksGpu(case)
            give_memory_back(entirely=False)

    if not assignment.simulated:
        precompile(Compiler(real_gpu()), calls())
    return version
