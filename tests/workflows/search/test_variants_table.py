import io

import pytest
from rich.console import Console

from fixtures.made_up import Job, MadeUpLab
from liger_perf_workflows.lab.experiments import Measure
from liger_perf_workflows.lab.protocol import ExperimentFailed
from liger_perf_workflows.text.terminal import for_terminal


def rows(job):
    lines = job.outcome.message.partition("<summary>Every figure")[2].split("\n\n")[1].splitlines()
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
    asked = [each.cases for each in job.lab.asked if isinstance(each, Measure) and each.compiled_pytorch]
    assert asked == [[job.search_record.shapes.headline]]


@pytest.mark.parametrize(("eager_runs", "peers"), [(True, ["PyTorch"]), (False, [])])
def test_a_peer_that_crashes_costs_only_its_row(tmp_path, eager_runs, peers, said):
    class Crashes(MadeUpLab):
        def _peers(self, experiment):
            if experiment.compiled_pytorch or not eager_runs:
                raise ExperimentFailed("Inductor has no compiler")
            return super()._peers(experiment)

    job = Job(tmp_path, Crashes()).search({"forward": 0.9})
    assert (list(rows(job)), job.offered) == (["original", "v1", *peers], ["v1"])
    said(job.outcome.message)


def test_the_interval_stands_at_the_pass_that_is_judged(tmp_path):
    row = rows(Job(tmp_path, scope="backward").search({"backward": 0.5}))["v1"]
    assert row["Backward (95% interval)"].startswith("2.00× (")
    assert row["Both"] == "1.33×"


@pytest.mark.parametrize(("time", "said"), [(0.9, True), (0.7, False)])
def test_the_thread_and_the_pull_request_say_when_torch_compile_is_faster_still(tmp_path, time, said):
    job = Job(tmp_path).search({"forward": time, "backward": time})
    sentence = "is faster still: 1.25× against 1.11× (its peak memory: same)"
    assert [sentence in text for text in (job.outcome.message, job.finalize().pull_requests[0].body)] == [said, said]


@pytest.mark.parametrize("columns", [60, 80, 110, 130, 200])
def test_a_terminal_of_any_width_splits_no_figure(tmp_path, columns):
    job, console = Job(tmp_path).search({"forward": 0.5}), Console(width=columns, record=True, file=io.StringIO())
    widest = max(job.outcome.message.split("\n\n"), key=lambda paragraph: paragraph.count("|"))
    console.print(for_terminal(widest))
    words = {word for row in rows(job).values() for cell in row.values() for word in cell.strip("*–").split()}
    assert words <= set(console.export_text().split())
