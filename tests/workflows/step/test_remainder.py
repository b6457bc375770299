from types import SimpleNamespace

from fixtures.made_up import MACHINE
from liger_perf_workflows.lab.model_experiments import OpInStep, Run, StepProfile
from liger_perf_workflows.step.remainder import what_is_left
from liger_perf_workflows.training.alternation import Runs
from liger_perf_workflows.training.shares import Share

# In milliseconds: the original's GPU time, the limit and the host's time.
BEFORE = {"loss": (70, 10, 71), "norm": (9, 4, 33), "gate": (3, 3.1, 0), "experts": (8, None, 0)}


def left(busy_ms, compiled=False, checkpointing=False, gpu=MACHINE.gpu, **tuned_ms):
    shares = [
        Share(
            op=OpInStep(kernel=kernel, gpu_us=1000 * gpu),
            can_be_optimized=True,
            limit_us=limit and 1000 * limit,
            host_us=1000 * host,
        )
        for kernel, (gpu, limit, host) in BEFORE.items()
    ]
    ops = [OpInStep(kernel=kernel, gpu_us=1000 * ms) for kernel, ms in tuned_ms.items()]
    run = Run(seconds=[0.1], profile=StepProfile(gpu_us=1000 * busy_ms, ops=ops))
    training = SimpleNamespace(compiled=compiled, checkpointing=checkpointing)
    step = SimpleNamespace(shares=shares, training=training, machine=MACHINE)
    return what_is_left(step, Runs(rounds=[run] * 2), MACHINE.model_copy(update={"gpu": gpu}))


def test_the_tuned_times_are_set_against_the_limits_with_the_largest_gap_first():
    assert left(95, loss=12, norm=9, gate=3, experts=8) == (
        "**What is left:** Liger's ops take 32.0 ms of GPU time, in a step of 100.0 ms. "
        "Above their limits: `norm` 5.0 ms, `loss` 2.0 ms. No limit is known for `experts`."
    )


def test_a_step_that_the_host_now_bounds_names_the_hosts_costs():
    said = left(60, loss=10, gate=3)
    assert "Each op with a known limit is at it. The GPU waits 40.0 ms for the host" in said
    assert said.endswith(": `norm` 24.0 ms, `loss` 1.0 ms.")
    assert "run alone, at least: `norm`" in left(60, checkpointing=True, loss=10)


def test_times_are_not_set_against_another_gpus_limits():
    said = left(60, gpu="NVIDIA H200", loss=12)
    assert "found on another GPU, NVIDIA H100. The GPU waits" in said and "`" not in said


def test_the_ops_of_a_compiled_step_are_named_as_measured_without_it():
    assert "12.0 ms of GPU time without torch.compile," in left(95, compiled=True, loss=12)
    assert left(95, compiled=True) == ""
