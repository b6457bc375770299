import pytest

from liger_perf_workflows.experiments import Measure
from liger_perf_workflows.lab import ExperimentFailed
from tests.workflows.made_up import Job, MadeUpLab


def rows(job):
    lines = job.outcome.message.split("\n\n")[1].splitlines()
    header, _, *body = (line.strip("| ").split(" | ") for line in lines)
    return {cells[0]: dict(zip(header, cells, strict=True)) for cells in body}


def test_a_variants_row_has_every_figure(tmp_path):
    told = {"forward": 0.5, "backward": 1, "other": {"forward": 0.8}, "memory": 1.02, "noise": 0}
    row = rows(Job(tmp_path).search(told))["v1"]
    assert row.pop("Both (95% interval)").startswith("1.33× (1.33–1.3")
    assert row == {
        "Variant": "v1",
        "Change": "an idea",
        "Forward": "2.00×",
        "Backward": "1.00×",
        "Worst shape": "1.11× at 2048×8192",
        "Time": "150 µs",
        "Share of limit": "67%",
        "Peak memory, worst": "+2.0%",
        "Lines": "2",
        "Verdict": "**Winner**",
    }


def test_pytorch_and_torch_compile_stand_beside_the_variants_from_one_experiment_at_one_shape(tmp_path):
    job = Job(tmp_path).search({"forward": 0.9}, {"forward": 0.8})
    shown = ("Forward", "Backward", "Time", "Peak memory, worst")
    assert [rows(job)["PyTorch"][name] for name in shown] == ["0.50×", "0.25×", "600 µs", "+50.0%"]
    assert [rows(job)["torch.compile"][name] for name in shown] == ["1.25×", "1.25×", "160 µs", "same"]
    asked = [each.cases for each in job.lab.asked if isinstance(each, Measure) and each.compiled_peer]
    assert asked == [[job.comparison.shapes.headline]]


@pytest.mark.parametrize(("eager_runs", "peers"), [(True, ["PyTorch"]), (False, [])])
def test_a_peer_that_crashes_costs_only_its_row(tmp_path, eager_runs, peers):
    class Crashes(MadeUpLab):
        def _peers(self, experiment):
            if experiment.compiled_peer or not eager_runs:
                raise ExperimentFailed("Inductor has no compiler")
            return super()._peers(experiment)

    job = Job(tmp_path, Crashes()).search({"forward": 0.9})
    assert (list(rows(job)), job.offered) == (["original", "v1", *peers], ["v1"])
    assert "torch.compile could not be timed. Inductor has no compiler" in job.outcome.message
