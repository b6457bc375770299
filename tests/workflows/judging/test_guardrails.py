import pytest

from fixtures.made_up import Job
from liger_perf_workflows.lab.experiments import Measure
from liger_perf_workflows.workflow import Next

FAST = {"forward": 0.8, "backward": 0.8}


@pytest.mark.parametrize(
    ("goal", "behaviour", "reason"),
    [
        ("speed", FAST | {"memory": 1.06}, "peak memory is 6.0% worse"),
        ("balanced", FAST | {"other": {"memory": 1.06}}, "peak memory is 6.0% worse at 2048×8192"),
        ("memory", {"memory": 0.5, "forward": 1.07, "backward": 1.07}, "GPU time is 7."),
        ("balanced", FAST | {"other": {"forward": 1.07, "backward": 1.07}}, "worse at 2048×8192 bfloat16 (limit 5%)"),
        ("speed", {"forward": 1.12, "backward": 0.5}, "GPU time in forward is 1"),
        ("speed", {"forward": 0.5, "backward": 1.12}, "GPU time in backward is 1"),
        ("speed", FAST | {"host": 1.5}, "a call's time, host included, is 12."),
        ("speed", FAST | {"wrong": "smoke"}, "Wrong. At 8192×4096 bfloat16 (script), it overwrites `x`"),
        ("speed", FAST | {"wrong": "stress"}, "Wrong."),
        ("speed", FAST | {"unreached": True}, "No case runs `src/liger_kernel/ops/gain.py:1`"),
        ("speed", FAST | {"ugly": True}, "The style check fails"),
        ("speed", FAST | {"crashes": True}, "killed by SIGSEGV"),
        ("speed", FAST | {"path": "src/liger_kernel/ops/utils.py"}, "not the kernel's own file"),
        ("memory", {"memory": 0.5, "other": {"memory": 1.3}}, "peak memory"),
    ],
)
def test_a_variant_that_breaks_a_guardrail_is_a_rejected_row(tmp_path, goal, behaviour, reason):
    job = Job(tmp_path, goal=goal).search(behaviour)
    assert reason in job.search_record.variants[0].rejection
    assert "| Rejected. " in job.outcome.message
    assert (job.outcome.next, job.offered) == (Next.DONE, [])


@pytest.mark.parametrize(
    ("goal", "behaviour"),
    [
        ("speed", FAST | {"memory": 1.04}),
        ("speed", FAST | {"other": {"forward": 1.07, "backward": 1.07}}),
        ("speed", {"forward": 1.08, "backward": 0.5}),
        ("memory", {"memory": 0.5, "forward": 1.04, "backward": 1.04}),
        # The host takes longer, but still less than the GPU did.
        ("speed", FAST | {"host": 1.3}),
    ],
)
def test_a_cost_within_the_limits_is_allowed(tmp_path, goal, behaviour):
    assert Job(tmp_path, goal=goal).search(behaviour).offered == ["v1"]


def test_one_noisy_measurement_does_not_reject(tmp_path):
    job = Job(tmp_path).search({"backward": 0.5, "once": {"forward": 1.3}})
    assert job.offered == ["v1"]
    first, second = [each for each in job.lab.asked if isinstance(each, Measure) and each.patch]
    assert second.rounds > first.rounds and second.sure_of_host and not first.sure_of_host


def test_a_variant_that_fails_the_smoke_test_is_never_timed(tmp_path):
    job = Job(tmp_path).search(FAST | {"wrong": "smoke"})
    assert not any(isinstance(each, Measure) and each.patch for each in job.lab.asked)


def test_the_search_goes_on_after_a_rejection(tmp_path):
    assert Job(tmp_path).search(FAST | {"crashes": True}, FAST).offered == ["v2"]
