"""What stands between a tuned step and a faster one."""

from liger_perf_workflows.judging import wording
from liger_perf_workflows.text import markdown
from liger_perf_workflows.training.alternation import Runs
from liger_perf_workflows.training.shares import Share
from liger_perf_workflows.training.steps import MeasuredStep

# Less would read as 0.0 ms.
_LEAST_NAMED_US = 50


def what_is_left(step: MeasuredStep, tuned: Runs) -> str:
    """The limits are those found for the original ops, since a variant does the same job."""
    if not (tuned.timed and tuned.profile.ops):
        return ""
    ops_us = {op.kernel: op.gpu_us for op in tuned.profile.ops}
    limits = {each.kernel: each.limit_us for each in step.shares if each.limit_us}
    over = _largest_first({kernel: us - limits[kernel] for kernel, us in ops_us.items() if kernel in limits})
    unknown = ", ".join(markdown.code(kernel) for kernel in ops_us if kernel not in limits)
    sentences = [
        f"**What is left:** Liger's ops take {wording.milliseconds(sum(ops_us.values()))} of GPU time"
        f"{' without torch.compile' * step.training.compiled}, in a step of {wording.milliseconds(tuned.step_us)}.",
        f"Above their limits: {over}." if over else "Each op with a known limit is at it." * bool(limits),
        f"No limit is known for {unknown}." * bool(unknown),
        _about_the_host(step.shares, tuned) if tuned.is_host_bound else "",
    ]
    return " ".join(filter(None, sentences))


def _about_the_host(shares: list[Share], tuned: Runs) -> str:
    waits = wording.milliseconds(tuned.step_us - tuned.profile.gpu_us)
    # An op that synchronizes takes the host at least its GPU time, so only the excess is a cost.
    costs = _largest_first({each.kernel: each.host_us - each.op.gpu_us for each in shares})
    return (
        f"The GPU waits {waits} for the host, so a faster kernel may not shorten the step."
        + f" Host time above GPU time, for the original ops run alone: {costs}." * bool(costs)
    )


def _largest_first(us_by_kernel: dict[str, float]) -> str:
    ranked = sorted(us_by_kernel.items(), key=lambda each: -each[1])
    return ", ".join(f"{markdown.code(name)} {wording.milliseconds(us)}" for name, us in ranked if us > _LEAST_NAMED_US)
