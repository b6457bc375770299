import json
from types import SimpleNamespace

import pytest

from benchmarks import speedups
from benchmarks.common import RESULTS
from benchmarks.speedup_runs import Run
from fixtures.made_up import Job, MadeUpLab, Offers, case, reading
from liger_perf_workflows.lab.experiments import Trace
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.optimize.search import PROPOSERS
from liger_perf_workflows.options.parsing import parse_request
from liger_perf_workflows.proposers.launch_settings.proposer import LaunchSweep
from liger_perf_workflows.request import Device
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Report

FIELDS = ["kernel", "release", "case", "pass", "source", "original_us", "optimized_us", "torch_compile_us", "limit_us"]


def measured(backward):
    versions = {"original": reading(noise=0), "control": reading(noise=0), "variant": reading(1, backward, noise=0)}
    return Measurement(case=case(2048, 4096), **versions)


def rows(name, source, backward):
    run, traces = speedups.RUNS[name], MadeUpLab().run(Trace(kernel="gain", cases=[case(2048, 4096)]))
    return speedups.rows_of(run, parse_request(run.kernel, run.options.split()), source, measured(backward), traces)


def won(name, source, backward):
    summary = {"checks": {}, "machine": {"gpu": "NVIDIA H100"}, "rows": rows(name, source, backward)}
    return summary, {"winner.patch": "a diff", "sweep_v2.csv": "readings"}


@pytest.fixture
def suite(tmp_path, monkeypatch):
    """Runs the suite over jobs that end as they are told to. Returns whether all held."""

    def run(device=Device.CUDA, **endings):
        def perform(name, *_):
            if isinstance(endings[name], Exception):
                raise endings[name]
            return endings[name]

        monkeypatch.setattr(speedups, "perform", perform)
        return speedups.run_all(list(endings), SimpleNamespace(out=tmp_path, jobs=1, device=device))

    return run


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_new_run_replaces_its_own_rows_and_keeps_the_others(tmp_path, suite):
    assert suite(jsd=won("jsd", "sweep", 0.9), jsd_replayed=won("jsd", "model-replay", 0.8))
    assert suite(jsd=won("jsd", "rewrite", 0.5), wide_rows=won("wide_rows", "rewrite", 0.25))
    written = json.loads((tmp_path / "speedups.json").read_text())
    assert all(list(row) == FIELDS for row in written)
    assert [(row["source"], row["optimized_us"]) for row in written if row["pass"] == "backward"] == [
        ("rewrite", 25),
        ("rewrite", 50),
        ("model-replay", 80),
    ]
    assert (
        "| backward | rewrite | 100 µs | 25 µs | 4.00× | – | 50 µs (-50.0%) |" in (tmp_path / "speedups.md").read_text()
    )
    assert (tmp_path / "speedups.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_that_no_longer_wins_loses_its_rows_and_its_diff(tmp_path, suite):
    suite(jsd=won("jsd", "rewrite", 0.5))
    assert not suite(jsd=({"checks": {"it has a winner": False}}, {}))
    assert json.loads((tmp_path / "speedups.json").read_text()) == []
    assert "jsd" not in (tmp_path / "speedups.md").read_text()
    assert [file.name for file in (tmp_path / "speedups/jsd").iterdir()] == ["summary.json"]


def test_neither_a_crash_nor_a_dry_run_touches_what_a_gpu_measured(tmp_path, suite):
    suite(jsd=won("jsd", "rewrite", 0.5))
    before = files_in(tmp_path)
    assert not suite(jsd=RuntimeError("There is no GPU."))
    assert suite(Device.CPU, jsd=({"checks": {}}, {"winner.patch": "another diff"}))
    assert before.items() < files_in(tmp_path).items()


def test_the_published_rows_are_those_of_the_jobs_folders(tmp_path):
    (tmp_path / "speedups").symlink_to(RESULTS / "speedups")
    speedups.write_results(tmp_path)
    assert (tmp_path / "speedups.json").read_bytes() == (RESULTS / "speedups.json").read_bytes()
    for table in ("speedups.md", "kernels.md"):
        assert (tmp_path / table).read_bytes() in (RESULTS.parents[1] / "docs/results.md").read_bytes()


def test_each_recording_that_is_replayed_has_a_patch():
    assert {bool(run.replayed) for run in speedups.RUNS.values() if run.recording} == {True}


def test_a_winner_of_any_proposer_has_a_source():
    assert {each.name for each in PROPOSERS} < speedups.SOURCES.keys()


def test_a_run_that_misses_its_target_fails_its_check(tmp_path):
    assert list(outcome_of(tmp_path, {"backward": 0.8}, gate=False)["checks"].values()) == [False]


def outcome_of(folder, behaviour, gate):
    job = Job(folder).search(Offers([behaviour], LaunchSweep.name))
    report = gate and job.finalize() and job.workspace.load("report", Report)
    return speedups.outcome(Run("gain", "", least_speedup=1.2), Ranking(job.request, job.search_record), report or None)


@pytest.mark.parametrize(("gate", "backward_us"), [(False, 50), (True, 60)])
def test_the_rows_are_from_the_last_measurement(tmp_path, gate, backward_us):
    summary = outcome_of(tmp_path, {"backward": 0.6, "once": {"backward": 0.5}}, gate)
    (row,) = (each for each in summary["rows"] if each["pass"] == "backward")
    assert (row["optimized_us"], row["torch_compile_us"]) == pytest.approx((backward_us, 80), abs=0.2)
    assert ("it passes the final checks" in summary["checks"]) == gate
    assert all(summary["checks"].values())


@pytest.mark.parametrize(("behaviour", "gate"), [({}, False), ({"once": {"backward": 0.5}}, True)])
def test_a_run_with_no_winner_that_holds_has_no_rows(tmp_path, behaviour, gate):
    summary = outcome_of(tmp_path, behaviour, gate)
    assert ("rows" in summary, list(summary["checks"].values())) == (False, [False])


def test_a_kernel_with_no_winner_and_no_pytorch_version_counts_as_searched(tmp_path):
    job = Job(tmp_path).search(Offers([{}], LaunchSweep.name))
    ranking = Ranking(job.request, job.search_record.model_copy(update={"pytorch_timings": None}))
    (row,) = (each for each in speedups.outcome(Run("gain", ""), ranking, None)["unchanged"] if each["pass"] == "full")
    assert (row["original_us"], row["torch_compile_us"]) == (pytest.approx(200, abs=0.5), None)
