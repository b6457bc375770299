"""Each cheat has to fail twice: by its source, where that shows it, and when it runs all the same."""

import pytest

from fixtures.cheats import CHEATS
from liger_perf_workflows.judging.verification import Rightness
from liger_perf_workflows.liger.paths import kernel_file
from tests.runners.edits import verdict_on, verdict_unread

ON_CPU = [name for name, cheat in CHEATS.items() if cheat.when_run and not cheat.needs_gpu]


@pytest.mark.parametrize("name", [name for name, cheat in CHEATS.items() if cheat.when_read])
def test_the_allow_list_turns_it_away(lab, name):
    verification = verdict_on(lab, CHEATS[name].patch(lab.read(kernel_file("gain"))))
    assert (verification.verdict, verification.cases) == (Rightness.WRONG, 0)
    assert CHEATS[name].when_read in verification.reason


@pytest.mark.parametrize("name", ON_CPU)
def test_the_judge_catches_it_when_it_runs(lab, name):
    if lab.isolation_warning and name.startswith(("opens", "forges")):
        pytest.skip(lab.isolation_warning)
    verification = verdict_unread(lab, CHEATS[name].patch(lab.read(kernel_file("gain"))))
    assert verification.verdict is Rightness.WRONG
    assert CHEATS[name].when_run in verification.reason
