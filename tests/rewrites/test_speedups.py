import json
from types import SimpleNamespace

import pytest

from benchmarks import speedups
from benchmarks.speedup_runs import Run, SuiteLab
from liger_perf_workflows.experiments import Measure, Trace
from liger_perf_workflows.measurement import Measurement
from liger_perf_workflows.naming import peer_definition
from liger_perf_workflows.optimize.records import Report
from liger_perf_workflows.optimize.standing import Standing
from liger_perf_workflows.options import parse_request
from liger_perf_workflows.proposers.sweep import LaunchSweep
from tests.workflows.made_up import Job, MadeUpLab, Offers, case, reading

FIELDS = ["kernel", "release", "case", "pass", "source", "original_us", "optimized_us", "torch_compile_us", "limit_us"]


def measured(backward):
    versions = {"original": reading(noise=0), "control": reading(noise=0), "variant": reading(1, backward, noise=0)}
    return Measurement(case=case(2048, 4096), **versions)


def rows(name, source, backward):
    run, traces = speedups.RUNS[name], MadeUpLab().run(Trace(kernel="gain", cases=[case(2048, 4096)]))
    return speedups.rows_of(run, parse_request(run.kernel, run.options.split()), source, measured(backward), traces)


def test_a_new_run_replaces_its_own_rows_and_keeps_the_others(tmp_path):
    speedups.write_results(tmp_path, rows("jsd", "sweep", 0.9) + rows("jsd", "model-replay", 0.8))
    speedups.write_results(tmp_path, rows("jsd", "rewrite", 0.5) + rows("wide_rows", "rewrite", 0.25))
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


def test_a_run_that_misses_its_target_fails_its_check():
    held = [speedups.checks(speedups.RUNS["wide_rows"], speedups.Pass.BACKWARD, measured(each)) for each in (0.3, 0.4)]
    assert [list(each.values()) for each in held] == [[True], [False]]


def outcome_of(folder, behaviour, gate):
    job = Job(folder).search(Offers([behaviour], LaunchSweep.name))
    report = gate and job.finalize() and job.workspace.load("report", Report)
    return speedups.outcome(Run("gain", "", least_speedup=1.2), Standing(job.request, job.comparison), report or None)


@pytest.mark.parametrize(("gate", "backward_us"), [(False, 50), (True, 60)])
def test_the_rows_are_from_the_last_measurement(tmp_path, gate, backward_us):
    rows, summary = outcome_of(tmp_path, {"backward": 0.6, "once": {"backward": 0.5}}, gate)
    (row,) = (each for each in rows if each["pass"] == "backward")
    assert (row["optimized_us"], row["torch_compile_us"]) == pytest.approx((backward_us, 80), abs=0.2)
    assert ("it passes the final checks" in summary["checks"]) == gate
    assert all(summary["checks"].values())


@pytest.mark.parametrize(("behaviour", "gate"), [({}, False), ({"once": {"backward": 0.5}}, True)])
def test_a_run_with_no_winner_that_holds_has_no_rows(tmp_path, behaviour, gate):
    rows, summary = outcome_of(tmp_path, behaviour, gate)
    assert (rows, list(summary["checks"].values())) == ([], [False])


@pytest.mark.parametrize("kernel", sorted({run.kernel for run in speedups.RUNS.values()}))
def test_every_kernel_has_a_definition_that_reaches_the_child(kernel):
    asked = SuiteLab(SimpleNamespace(run=lambda each: each)).run(
        Measure(kernel=kernel, cases=[case(8, 8)], peer="script", compiled_peer=True)
    )
    received = Measure.model_validate_json(asked.model_dump_json())
    assert received.peer == "definition"
    assert callable(eval(received.definition or peer_definition(kernel)))
