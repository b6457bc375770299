"""What is said of a variant that was counted, and not timed."""

import pytest

from fixtures.made_up import MACHINE, Job, MadeUpLab, behaviour
from liger_perf_workflows.lab.readings import HostWork, Measurement, Measurements, Reading
from liger_perf_workflows.request import Pass


def counted(bytes_moved=1, launches=1, memory=1, **_):
    """Each number multiplies the original's figure."""
    count, moved = int(100 * launches), int(2**32 * bytes_moved)
    in_both = {"launches_in": (count // 2,) * 2, "bytes_in": (moved // 2,) * 2}
    by_pass = {name: dict(zip((Pass.FORWARD, Pass.BACKWARD), its, strict=True)) for name, its in in_both.items()}
    return Reading(peak_bytes=int(2**27 * memory), host_work=HostWork(launches=count, **by_pass))


class Counting(MadeUpLab):
    def machine(self, kernel):
        return MACHINE.model_copy(update={"simulated": True})

    def _Trace(self, experiment):
        traces = [each.model_copy(update={"reading": counted()}) for each in super()._Trace(experiment).cases]
        return super()._Trace(experiment).model_copy(update={"cases": traces, "ceilings": None})

    def _Measure(self, experiment):
        told = behaviour(experiment.patch)

        def measure(case):
            variant = counted(**told) if case.rows <= told.get("up_to_rows", case.rows) else counted()
            return Measurement(case=case, original=counted(), control=counted(), variant=variant)

        return Measurements(cases=list(map(measure, experiment.cases)))


@pytest.mark.parametrize(
    ("told", "claim"),
    [
        ({"bytes_moved": 0.5, "launches": 0.5}, "fewer bytes and launches"),
        ({"memory": 0.5}, "less memory"),
        ({"launches": 0.1, "memory": 0.9, "up_to_rows": 4096}, "fewer launches and less memory"),
    ],
)
def test_the_title_names_the_counts_that_fell(tmp_path, told, claim):
    (pull,) = Job(tmp_path, Counting()).search(told).finalize().pull_requests
    assert pull.title == f"[Perf] Optimize gain: {claim} for Hopper (unmeasured)"


def test_a_variant_that_only_its_memory_rejects_is_not_said_to_count_no_better_and_has_its_price(tmp_path):
    message = Job(tmp_path / "first", Counting()).search(told := {"bytes_moved": 0.1, "memory": 1.8}).outcome.message
    assert message.startswith("**No variant both passes the checks and counts better for `gain`")
    assert "v1 moves 90% fewer bytes at 8192×4096 bfloat16, for up to 80% more memory." in message
    assert "`memory=+80%`" in message and "faster" not in message
    assert Job(tmp_path / "second", Counting(), memory=80).search(told).offered == ["v1"]
