import random

import pytest

from fixtures.made_up import case, reading
from liger_perf_workflows.judging.speed.ratios import paired, speedup
from liger_perf_workflows.lab.readings import Measurement, Reading
from liger_perf_workflows.request import Pass


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    rng = random.Random(1)

    def covered():
        ratio = paired(*([level * rng.lognormvariate(0, 0.05) for _ in range(24)] for level in (110, 100)))
        return ratio.low <= 1.1 <= ratio.high

    assert 0.92 <= sum(covered() for _ in range(1000)) / 1000 <= 0.98


def test_a_few_interrupted_samples_change_nothing():
    assert paired([120] * 24, [100] * 21 + [5000] * 3).value == pytest.approx(1.2)


@pytest.mark.parametrize(
    ("control", "variant", "verdict"),
    [(1, 0.97, "faster"), (1, 1.03, "slower"), (1, 1.004, "same"), (0.95, 0.97, "can't tell")],
)
def test_a_gain_no_larger_than_the_controls_is_no_gain(control, variant, verdict):
    rng = random.Random(2)
    levels = {"original": 1, "control": control, "variant": variant}
    measurement = Measurement(case=case(8, 8), **{name: reading(its, its, rng=rng) for name, its in levels.items()})
    assert speedup(measurement, Pass.FULL).verdict == verdict


@pytest.mark.parametrize(("us", "verdict"), [(20, "can't tell"), (200, "slower")])
def test_a_difference_that_two_copies_of_one_code_can_show_is_no_slowdown(us, verdict):
    def steady(total):
        return Reading(peak_bytes=1, forward_us=[total / 2] * 24, backward_us=[total / 2] * 24)

    measurement = Measurement(case=case(8, 8), original=steady(us), control=steady(us), variant=steady(1.015 * us))
    assert speedup(measurement, Pass.FULL).verdict == verdict
