"""What the sweep of launch settings makes of gains that are smaller than the noise around them."""

import random

import pytest

from fixtures.made_up import PASS_US, reading
from liger_perf_workflows.lab.readings import Activity, HostWork, Product
from liger_perf_workflows.proposers.launch_settings.proposer import LaunchSweep
from liger_perf_workflows.proposers.rewrites.proposer import Rewriter
from liger_perf_workflows.request import Pass
from tests.workflows.proposers.rewrites.test_proposer import HINTED, ModelLab, searched

PRODUCT = Product(in_pass=Pass.FORWARD, sides=(), count=1, operations=1, bytes_moved=1)


def test_a_setting_gets_no_credit_for_the_luck_of_pytorchs_products(tmp_path):
    class Lab(ModelLab):
        def _reading(self, source, case, condition):
            made = super()._reading(source, case, condition)
            own = Activity(name=made.launches[0].name, in_pass=Pass.FORWARD, us=self.kernel * PASS_US)
            return made.model_copy(update={"activities": [own], "host_work": HostWork(products=[PRODUCT])})

    def time(source, settings):
        lab.kernel = 0.1 if settings.get("num_warps") == 8 else 0.2
        return lab.kernel + (0.6 if settings.get("num_warps") == 16 else 0.8)

    lab = Lab(time=time)
    (variant,) = searched(tmp_path, lab, [LaunchSweep()], max_variants=1).variants
    assert variant.technique.startswith("8 warps in forward")


@pytest.mark.parametrize(("noise", "is_judged"), [(0.001, True), (0.05, False)])
def test_settings_are_not_judged_where_their_promise_would_be_lost_in_the_leaders_noise(tmp_path, noise, is_judged):
    class Lab(ModelLab):
        def _Measure(self, experiment):
            measured = super()._Measure(experiment)
            noisy = {"backward_us": reading(noise=noise, rng=random.Random(1)).backward_us}
            cases = [e.model_copy(update={"variant": e.variant.model_copy(update=noisy)}) for e in measured.cases]
            return measured.model_copy(update={"cases": cases})

    def time(source, settings):
        return (0.7 if HINTED in source else 1) - 0.033 * (settings.get("num_warps") == 16)

    variants = searched(tmp_path, Lab(time=time), [Rewriter(), LaunchSweep()]).variants
    assert variants[0].has_led
    assert any(each.proposer == LaunchSweep.name for each in variants) == is_judged
