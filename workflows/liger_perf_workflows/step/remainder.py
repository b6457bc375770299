"""What stands between a tuned step and a faster one."""

from collections.abc import Iterator

from liger_perf_workflows.judging import wording
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.text import markdown
from liger_perf_workflows.training.alternation import Runs
from liger_perf_workflows.training.steps import MeasuredStep

# Less would read as 0.0 ms.
_LEAST_NAMED_US = 50


def what_is_left(step: MeasuredStep, tuned: Runs, machine: Machine) -> str:
    return " ".join(_sentences(step, tuned, machine)) if tuned.timed and tuned.profile.ops else ""


def _sentences(step: MeasuredStep, tuned: Runs, machine: Machine) -> Iterator[str]:
    ops_us, is_same_gpu = {op.kernel: op.gpu_us for op in tuned.profile.ops}, step.machine.gpu == machine.gpu
    yield (
        f"**What is left:** Liger's ops take {wording.milliseconds(sum(ops_us.values()))} of GPU time"
        f"{' without torch.compile' * step.training.compiled}, in a step of {wording.milliseconds(tuned.step_us)}."
    )
    if is_same_gpu:
        yield from _against_the_limits(step, ops_us)
    else:
        yield f"Their limits were found on another GPU, {markdown.text(step.machine.gpu)}."
    if tuned.is_host_bound:
        waits = wording.milliseconds(tuned.step_us - tuned.profile.gpu_us)
        yield f"The GPU waits {waits} for the host, so a faster kernel may not shorten the step."
        # An op that synchronizes takes the host at least its GPU time, so only the excess is a cost.
        if is_same_gpu and (costs := _largest_first({e.kernel: e.host_us - e.op.gpu_us for e in step.shares})):
            # Host time is known only for whole calls, and not for a forward that is repeated.
            at_least = ", at least" * step.training.checkpointing
            yield f"Host time above GPU time, for the original ops run alone{at_least}: {costs}."


def _against_the_limits(step: MeasuredStep, ops_us: dict[str, float]) -> Iterator[str]:
    """The limits are those found for the original ops, since a variant does the same job."""
    limits = {each.kernel: each.limit_us for each in step.shares if each.limit_us}
    if over := _largest_first({kernel: us - limits[kernel] for kernel, us in ops_us.items() if kernel in limits}):
        yield f"Above their limits: {over}."
    elif limits:
        yield "Each op with a known limit is at it."
    if unknown := ", ".join(markdown.code(kernel) for kernel in ops_us if kernel not in limits):
        yield f"No limit is known for {unknown}."


def _largest_first(us_by_kernel: dict[str, float]) -> str:
    ranked = sorted(us_by_kernel.items(), key=lambda each: -each[1])
    return ", ".join(f"{markdown.code(name)} {wording.milliseconds(us)}" for name, us in ranked if us > _LEAST_NAMED_US)
