import json

from benchmarks import speedups
from liger_perf_workflows.experiments import Trace
from liger_perf_workflows.measurement import Measurement
from liger_perf_workflows.options import parse_request
from tests.workflows.made_up import MadeUpLab, case, reading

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
        ("rewrite", 50),
        ("model-replay", 80),
        ("rewrite", 25),
    ]
    assert (
        "| backward | rewrite | 100 µs | 25 µs | 4.00× | – | 50 µs (-50.0%) |" in (tmp_path / "speedups.md").read_text()
    )
    assert (tmp_path / "speedups.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_that_misses_its_target_fails_its_check():
    held = [speedups.checks(speedups.RUNS["wide_rows"], speedups.Pass.BACKWARD, measured(each)) for each in (0.3, 0.4)]
    assert [list(each.values()) for each in held] == [[True], [False]]
