"""Where new kernels are kept, on made-up times of a sweep."""

from types import SimpleNamespace

import pytest

from fixtures.made_up import FILE, MACHINE, case, reading
from liger_perf_workflows.lab.machine import Ceilings
from liger_perf_workflows.lab.readings import CaseTrace, Traces
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.proposers.launch_settings.result import Swept
from liger_perf_workflows.proposers.launch_settings.trials import Trials
from liger_perf_workflows.proposers.widest_gain import widest_gain

WIDTHS = (1024, 2048, 3584, 4096, 5120, 8192, 16384)


def traces(times):
    return [CaseTrace(case=case(8192, each), reading=reading(*times.get(each, ())), work={}) for each in WIDTHS]


@pytest.mark.parametrize(
    ("times", "widest"),
    [
        ({}, None),
        ({5120: (1.02, 1.02)}, None),
        ({5120: (1, 1.4)}, 4096),
        ({8192: (1.04, 1.04), 16384: (2, 2)}, 4096),
        ({16384: (1.09, 0.5)}, 8192),
        ({1024: (2, 2), 3584: (2, 2)}, None),
    ],
)
def test_a_loss_at_a_wider_shape_gives_it_and_those_beyond_back_to_the_old_code(times, widest):
    trials = Trials(SearchRequest(kernel="gain"), MACHINE, {FILE: ""}, traces(times), [1] * len(WIDTHS))
    original = Traces(cases=traces({}), ceilings=Ceilings(bytes_per_us=1, operations_per_us=1))
    record = SimpleNamespace(shapes=SimpleNamespace(headline=case(8192, 4096)), traces=original)
    assert widest_gain(Swept.of(None, trials, ()), record) == widest
