"""Compiles on all cores what a verification's cases will launch."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from liger_perf_runners.child.ops.identify import real_gpu
from liger_perf_runners.child.ops.launches import precompile
from liger_perf_runners.child.toolchain.autotuning import use_first_configs
from liger_perf_runners.child.toolchain.compiler import Compiler
from liger_perf_runners.child.toolchain.failures import context_is_lost
from liger_perf_runners.child.toolchain.unrolling import unrolling_little
from liger_perf_runners.child.verification.idle_memory import give_memory_back
from liger_perf_runners.child.verification.playing.probing import Probed
from liger_perf_runners.child.verification.playing.reference import for_reference
from liger_perf_runners.child.verification.playing.runs import rehearse
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.cases.twist import Twist


class CaseBreaksGpu(Exception):
    def __init__(self, case: Case) -> None:
        super().__init__(f"it leaves the GPU unusable at {case.label}")
        self.case = case


def prepare(task: ChildTask) -> None:
    if not task.simulated:
        # A GPU too full to start on must not pass for one that the first case broke.
        torch.cuda.synchronize()
    # For some sizes cuBLAS adds up a product's parts in 16 bits. Which sizes is its own whim, and no fault of an edit.
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    use_first_configs()


def compile_ahead(cases: list[Case], task: ChildTask, probed: Probed, with_reference: bool) -> None:
    def call(case: Case) -> None:
        types = rehearse(case, probed.version, "cuda", lambda value: value, None).output_types
        if with_reference and case.has_half:
            rehearse(case, probed.version, "cuda", for_reference(raised=True), types)

    def calls(with_other_axes: bool) -> Iterator[Callable[[], object]]:
        for case in (case for case in cases if not case.is_huge and case.has(Twist.AXES) == with_other_axes):
            yield partial(call, case)
            if probed.twin and probed.has_kernel_probes:
                yield partial(rehearse, case, probed.twin, "cuda", lambda value: value, None)
            if context_is_lost("cuda"):
                raise CaseBreaksGpu(case)
            give_memory_back(entirely=False)

    if not task.simulated:
        precompile(compiler := Compiler(real_gpu()), calls(with_other_axes=False))
        # A long loop waits for its case, which may be dropped for it.
        with unrolling_little():
            precompile(compiler, calls(with_other_axes=True))
