import random
import time
from functools import partial

import pytest

from liger_perf_runners.child.experiments.measure import has_enough, host_is_sure
from liger_perf_runners.child.timing.timer import Samples, sample_until
from liger_perf_workflows.judging.speed.guardrails import CALL_LIMIT
from liger_perf_workflows.judging.speed.ratios import paired
from liger_perf_workflows.request import Pass

ROUNDS, SHAPES = 96, 60


def alarms(cost, is_sure):
    """On a host whose calls scatter by 15%."""
    noise = random.Random(0)

    def sample(rounds):
        means = {"original": 350, "variant": 350 * (1 + cost)}
        return {name: [us * noise.lognormvariate(0, 0.15) for _ in range(rounds)] for name, us in means.items()}

    sampled = (sample_until(sample, ROUNDS, is_sure) for _ in range(SHAPES))
    return sum(paired(each["original"], each["variant"]).worse_by > CALL_LIMIT for each in sampled)


@pytest.mark.parametrize(("cost", "expected"), [(0.07, 0), (0.12, SHAPES)])
def test_the_host_is_sampled_until_noise_cannot_cross_the_limit(cost, expected):
    assert alarms(cost, lambda _: True) != expected
    assert alarms(cost, host_is_sure) == expected


def test_sampling_ends_though_it_is_never_sure():
    assert set(sample_until(lambda rounds: {"original": [1.0] * rounds}, 1, lambda _: False)["original"]) == {1.0}


@pytest.mark.parametrize(("speedup", "rounds"), [(3, 3), (1 / 3, 3), (1.02, 9), (1, 9)])
def test_a_slow_op_gets_few_rounds_only_where_the_difference_is_plain(speedup, rounds):
    noise = random.Random(0)

    def sample(count):
        time.sleep(0.1)
        means = {"original": 5e4, "control": 5e4, "variant": 5e4 / speedup}
        spans = {name: [{"mm": us * noise.lognormvariate(0, 0.01)} for _ in range(count)] for name, us in means.items()}
        return {name: Samples({Pass.FORWARD: its, Pass.BACKWARD: [{}] * count}) for name, its in spans.items()}

    samples = sample_until(sample, 3, lambda _: False, partial(has_enough, 8))
    assert len(samples["variant"].totals(Pass.FORWARD)) == rounds
