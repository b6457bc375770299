"""Some training steps by the clock, and where the GPU's time goes in one."""

import time
from collections import defaultdict
from contextlib import nullcontext

import torch

from liger_perf_runners.child.models.op_spans import OpSpans
from liger_perf_runners.child.timing import timer
from liger_perf_runners.child.timing.peak_memory import StorageCounter
from liger_perf_runners.child.toolchain import torch_internals
from liger_perf_runners.child.toolchain.failures import is_out_of_memory
from liger_perf_runners.child.training.trainer import Trainer
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.lab.model_experiments import Run, RunSteps, StepProfile
from liger_perf_workflows.lab.protocol import CannotTime

# The first step compiles and makes the optimizer's state, and the second fills the allocator's cache.
_WARM_UP, _TIMED = 2, 5
_ATTEMPTS = 3


def run_steps(experiment: RunSteps, task: ChildTask) -> Run:
    try:
        trainer = Trainer(task, experiment.training, experiment.liger, experiment.patch, experiment.registry)
        trainer.tokens = trainer.tokens.roll(experiment.turn, 0)
        run = _counted(trainer) if task.simulated else _timed(trainer)
        if not experiment.profiled:
            return run
        return run.model_copy(update={"profile": _profile(trainer, experiment, task.simulated is None)})
    except RuntimeError as error:
        if is_out_of_memory(str(error)):
            return Run(out_of_memory=True)
        raise


def _counted(trainer: Trainer) -> Run:
    losses = [trainer.step()]
    with StorageCounter() as counter:
        counter.count(trainer.state)
        losses.append(trainer.step())
    return Run(losses=losses, peak_bytes=counter.peak, state_bytes=trainer.state_bytes)


def _timed(trainer: Trainer) -> Run:
    losses, seconds = [trainer.step() for _ in range(_WARM_UP)], []
    torch.cuda.reset_peak_memory_stats()
    for _ in range(_TIMED):
        start = time.perf_counter()
        losses.append(trainer.step())
        seconds.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated()
    timer.refuse_a_shared_gpu()
    return Run(losses=losses, seconds=seconds, peak_bytes=peak, state_bytes=trainer.state_bytes)


def _profile(trainer: Trainer, experiment: RunSteps, has_a_gpu: bool) -> StepProfile:
    total = sum(_gpu_us_by_kernel(trainer, by_op=False).values()) if has_a_gpu else 0
    if not experiment.liger:
        return StepProfile(gpu_us=total, ops=[])
    spans = OpSpans(records_calls=True)
    # torch.compile would trace the watchers, so the ops are seen without it.
    try:
        with torch.compiler.set_stance("force_eager"):
            with spans.watching(trainer.model):
                trainer.step()
            times = _gpu_us_by_kernel(trainer, by_op=True) if has_a_gpu else defaultdict(float)
    except RuntimeError as error:
        if experiment.training.compiled and is_out_of_memory(str(error)):
            return StepProfile(gpu_us=total, ops=[], lacks_ops=True)
        raise
    return StepProfile(gpu_us=total, ops=[each.model_copy(update={"gpu_us": times[each.kernel]}) for each in spans.ops])


def _gpu_us_by_kernel(trainer: Trainer, by_op: bool) -> dict[str | None, float]:
    owners: list[str | None] = []

    def mark(kernel: str | None) -> None:
        owners.append(kernel)
        torch_internals.launch_a_tiny_kernel()

    for _ in range(_ATTEMPTS):
        owners.clear()
        with timer.recording_the_gpu() as records, OpSpans(mark).watching(trainer.model) if by_op else nullcontext():
            mark(None)
            trainer.step()
        if len(stretches := timer.between_markers(records)) == len(owners):
            times = defaultdict[str | None, float](float)
            for owner, us in zip(owners, stretches, strict=True):
                times[owner] += us
            return times
    raise CannotTime("The profiler kept losing records of the step. Is CUPTI in use?")
