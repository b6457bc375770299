"""Where new kernels are kept, on made-up times of a sweep."""

from types import SimpleNamespace

import pytest

from fixtures.made_up import FILE, MACHINE, case, reading
from liger_perf_workflows.lab.machine import Ceilings
from liger_perf_workflows.lab.readings import CaseTrace, Traces
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.proposers.gaining_widths import GainingWidths
from liger_perf_workflows.proposers.launch_settings.result import Swept
from liger_perf_workflows.proposers.launch_settings.trials import Trials

WIDTHS = (1024, 2048, 3584, 4096, 5120, 8192, 16384)


def traces(times):
    return [CaseTrace(case=case(8192, each), reading=reading(*times.get(each, ())), work={}) for each in WIDTHS]


@pytest.mark.parametrize(
    ("times", "kept", "words"),
    [
        ({}, WIDTHS, []),
        ({5120: (1.02, 1.02)}, WIDTHS, []),
        ({5120: (1, 1.4)}, WIDTHS[:4], ["at widths up to 4096"]),
        ({16384: (1.09, 0.5)}, WIDTHS[:-1], ["at widths up to 8192"]),
        ({1024: (1.04, 1.04)}, WIDTHS[1:], ["at widths over 1024"]),
        ({2048: (2, 2), 8192: (2, 2)}, (3584, 4096), ["at widths over 2048 and up to 4096"]),
    ],
)
def test_a_loss_at_one_width_gives_it_and_those_beyond_back_to_the_old_code(times, kept, words):
    trials = Trials(SearchRequest(kernel="gain"), MACHINE, {FILE: ""}, traces(times), [1] * len(WIDTHS))
    original = Traces(cases=traces({}), ceilings=Ceilings(bytes_per_us=1, operations_per_us=1))
    record = SimpleNamespace(shapes=SimpleNamespace(headline=case(8192, 4096)), traces=original)
    widths = GainingWidths.of(Swept.of(None, trials, ()), record)
    assert widths.in_words == words
    assert tuple(each for each in WIDTHS if widths.holds(case(8192, each))) == kept
    assert tuple(each for each in WIDTHS if all(map(eval, widths.conditions(str(each))))) == kept
