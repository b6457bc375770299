"""Each op's part of a step, and how much of that it could give back."""

from liger_perf_workflows.lab.experiments import Trace
from liger_perf_workflows.lab.model_experiments import OpInStep
from liger_perf_workflows.lab.protocol import CannotTime, ExperimentFailed, Lab
from liger_perf_workflows.liger.paths import locate
from liger_perf_workflows.record import Record
from liger_perf_workflows.request import Pass
from liger_perf_workflows.training.alternation import Runs

# A mixture of experts may call an op at another size each time.
_MOST_CALLS_TRACED = 8


class Share(Record):
    """Times are for all of its calls in one step."""

    op: OpInStep
    # Whether the checkout has the script and the tests that `optimize` needs.
    can_be_optimized: bool
    limit_us: float | None = None
    # What its calls take the host when they run alone.
    host_us: float = 0
    # Of its largest call, inputs included.
    peak_bytes: int = 0
    # Why it has no limit, on a GPU.
    failure: str = ""

    @property
    def kernel(self) -> str:
        return self.op.kernel

    @property
    def share_of_limit(self) -> float | None:
        return self.limit_us / self.op.gpu_us if self.limit_us and self.op.gpu_us else None

    def to_gain_us(self, runs: Runs) -> float:
        """If it ran at its limit, and never kept the GPU waiting. All its time, where that limit is unknown."""
        if self.limit_us is None or not runs.timed:
            return self.op.gpu_us if self.failure else 0
        waiting = min(self.host_us - self.op.gpu_us, runs.step_us - runs.profile.gpu_us) if runs.is_host_bound else 0
        return max(self.op.gpu_us - self.limit_us, 0) + max(waiting, 0)


def shares_of(lab: Lab, runs: Runs) -> list[Share]:
    """The op with the most to gain first."""
    shares = [_share(lab, op) for op in runs.profile.ops]
    return sorted(shares, key=lambda each: (-each.to_gain_us(runs), -each.op.gpu_us, -each.op.triton_launches))


def _share(lab: Lab, op: OpInStep) -> Share:
    files = locate(op.kernel, lab)
    share = Share(
        op=op, can_be_optimized=bool(op.calls) and all(map(lab.files, (files.main, files.script, files.tests)))
    )
    if lab.machine().simulated or not (files.own and op.calls):
        return share
    if len(op.calls) > _MOST_CALLS_TRACED:
        return share.model_copy(update={"failure": f"It is called in over {_MOST_CALLS_TRACED} ways."})
    try:
        traces = lab.run(Trace(kernel=op.kernel, cases=[each.case for each in op.calls]))
    except (ExperimentFailed, CannotTime) as failure:
        return share.model_copy(update={"failure": str(failure)})
    if traces.failures:
        return share.model_copy(update={"failure": next(iter(traces.failures.values()))})
    passes = {Pass.FORWARD: 1, Pass.BACKWARD: op.backwards / op.forwards}
    limits = (n * each.count * (traces.limit_us(each.case, its) or 0) for each in op.calls for its, n in passes.items())
    readings = [(each.count, traces.of(each.case).reading) for each in op.calls]
    return share.model_copy(
        update={
            "limit_us": sum(limits),
            "host_us": passes[Pass.BACKWARD] * sum(count * reading.host_cost for count, reading in readings),
            "peak_bytes": max(reading.peak_bytes for _, reading in readings),
        }
    )
