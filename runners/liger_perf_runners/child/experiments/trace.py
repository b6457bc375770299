"""The original on each case: its launches, its times, and the least work that it has to do."""

from collections.abc import Iterable
from functools import partial
from statistics import median

import torch

from liger_perf_runners.child.ops.calls import Call, Contender, Inputs, saved_for
from liger_perf_runners.child.ops.host_work import counting_host_work
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.timing.dot_counts import DotCounter
from liger_perf_runners.child.timing.session import TimingSession
from liger_perf_runners.child.timing.timer import time_on_gpu
from liger_perf_runners.child.toolchain.failures import context_is_lost, describe
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.experiments import Trace
from liger_perf_workflows.lab.machine import Ceilings
from liger_perf_workflows.lab.readings import CaseTrace, Traces, Traffic
from liger_perf_workflows.request import Pass

_ROUNDS = 15
_COPIED_BYTES = 2**30
_MATRIX_SIDE = 8192


def trace(experiment: Trace, task: ChildTask) -> Traces:
    timing = TimingSession(task, experiment.kernel)
    version = Version(task, experiment.kernel, experiment.patch) if experiment.patch else timing.original

    def contenders_of(inputs: Inputs) -> dict[str, Contender]:
        return {"original": partial(inputs.call, version)}

    timing.precompile(experiment.cases, contenders_of)
    dots = DotCounter(task, experiment.kernel, experiment.patch)
    runnable, work, failures = [], [], {}
    for case in experiment.cases:
        try:
            work.append(_tried(timing, case, version))
            runnable.append(case)
        except Exception as error:
            failures[case.label] = describe(error)
            if context_is_lost(task.device):
                return Traces(cases=[], ceilings=None, failures=failures, fatal=case)
    readings = [timing.read_host(contenders_of(timing.inputs(case)), _ROUNDS, hurried=True) for case in runnable]
    traces = []
    for case, reading, its in zip(runnable, readings, work, strict=True):
        if not timing.dry:
            reading = timing.time(contenders_of(timing.inputs(case)), reading, len(reading["original"].host_us))
            its = dots.added_to(its, timing.inputs(case), reading["original"].launches)
        traces.append(CaseTrace(case=case, reading=reading["original"], work=its))
    return Traces(cases=traces, failures=failures, ceilings=None if timing.dry else ceilings())


def _tried(timing: TimingSession, case: Case, version: Version) -> dict[Pass, Traffic]:
    call = timing.inputs(case).call(version)
    with timing.running():
        work = _least_work(call)
    if not timing.dry:
        # A kernel's fault shows only now, and must not be blamed on the next case.
        torch.cuda.synchronize()
    return work


def _least_work(call: Call) -> dict[Pass, Traffic]:
    """Forward reads its inputs and writes its outputs and what it saves. Backward reads what was saved and the
    upstream gradient, and writes the gradients. Operations are those of PyTorch's products."""

    def operations(which: Pass) -> int:
        return sum(each.count * each.operations for each in counter.work.products if each.in_pass is which)

    with counting_host_work(call) as counter:
        call.forward()
        saved, counter.in_pass = saved_for(call.outputs), Pass.BACKWARD
        call.backward()
    read = _sizes(call.args)
    written = _sizes(call.outputs) | {at: size for at, size in _sizes(saved).items() if at not in read}
    moved_back = [*_sizes(saved).values(), *_sizes(call.upstream).values(), *_sizes(call.gradients).values()]
    return {
        Pass.FORWARD: Traffic(
            bytes_moved=sum([*read.values(), *written.values()]),
            operations=operations(Pass.FORWARD),
            unavoidable_bytes=sum([*read.values(), *_sizes(call.outputs).values()]),
        ),
        Pass.BACKWARD: Traffic(
            bytes_moved=sum(moved_back),
            operations=operations(Pass.BACKWARD),
            unavoidable_bytes=sum([*_sizes(call.upstream).values(), *_sizes(call.gradients).values()]),
        ),
    }


def _sizes(values: Iterable[object]) -> dict[int, int]:
    return {each.data_ptr(): each.numel() * each.element_size() for each in values if isinstance(each, torch.Tensor)}


def ceilings() -> Ceilings:
    source = torch.randn(_COPIED_BYTES // 4, device="cuda")
    target = torch.empty_like(source)
    matrix = torch.randn(_MATRIX_SIDE, _MATRIX_SIDE, device="cuda", dtype=torch.bfloat16)

    def microseconds(op: partial[torch.Tensor]) -> float:
        op()
        return median(time_on_gpu({0: lambda: Call(op, [], [], [])}, _ROUNDS)[0].totals(Pass.FORWARD))

    return Ceilings(
        bytes_per_us=2 * _COPIED_BYTES / microseconds(partial(target.copy_, source)),
        operations_per_us=2 * _MATRIX_SIDE**3 / microseconds(partial(torch.mm, matrix, matrix)),
    )
