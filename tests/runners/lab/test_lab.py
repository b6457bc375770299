import pytest

from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.lab.experiments import Identify, Measure, RunTests, Trace
from liger_perf_workflows.lab.protocol import ExperimentFailed, OutOfTime, StyleFailed
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Device, GpuFamily, Pass
from tests.runners.edits import before_backward_returns, edit, shapes_of, verdict_unread

TESTS = RunTests(tests=["test/transformers/test_gain.py"])


def measure(lab, patch):
    return lab.run(Measure(kernel="gain", patch=patch, cases=shapes_of(lab).regime[-1:])).cases[0]


def test_cases_come_from_the_checkouts_script_and_tests(lab):
    casebook = record_casebook(lab, "gain")
    assert [case.label for case in casebook.script.own] == ["512×1024 bfloat16", "4096×1024 bfloat16"]
    assert {case.label for case in casebook.tests} == {"4×8 float32", "4×8 bfloat16", "7×33 float32"}


def test_a_damaged_recording_is_made_again(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("LIGER_PERF_CACHE", str(tmp_path / "cache"))
    with open_lab(toy, "test", Device.CPU) as lab:
        whole = record_casebook(lab, "gain")
        saved = {file: file.read_bytes() for file in (tmp_path / "cache/cases").rglob("*.json")}
        for file, content in saved.items():
            file.write_bytes(content[: len(content) // 2])
        assert saved and record_casebook(lab, "gain") == whole
    assert saved == {file: file.read_bytes() for file in saved}


def test_a_script_and_tests_that_both_fail_are_named_with_the_cause(toy, cache):
    for file in ("benchmark/scripts/benchmark_gain.py", "test/transformers/test_gain.py"):
        (toy / file).write_text("from torch import dropped_since\n")
    said = r"^Neither Liger's benchmark script nor its tests call `gain` .* cannot import name 'dropped_since'"
    with open_lab(toy, "test", Device.CPU) as lab, pytest.raises(ExperimentFailed, match=said):
        record_casebook(lab, "gain")


def test_a_dry_trace_compiles_for_the_gpu_and_times_nothing(lab):
    (trace,) = lab.run(Trace(kernel="gain", cases=shapes_of(lab).regime[-1:])).cases
    forward, backward = trace.reading.launches
    assert (forward.grid, backward.grid, backward.in_pass) == ((4096,), (132,), Pass.BACKWARD)
    assert (backward.occupancy, forward.spill_bytes, backward.integers["programs"]) == (4 / 64, 0, 132)
    assert not trace.reading.timed
    tensor, weight = 4096 * 1024 * 2, 1024 * 2
    assert [work.bytes_moved for work in trace.work.values()] == [2 * tensor + weight, 3 * tensor + 2 * weight]
    assert (trace.reading.bytes_moved(Pass.FORWARD), trace.reading.launch_count) == (2 * tensor + weight, 4)


def test_peak_memory_counts_inputs_and_the_upstream_gradient(lab):
    measurement = measure(lab, edit(lab, "dx = torch.empty_like(x)", "dx = dy"))
    tensor = 4096 * 1024 * 2
    assert measurement.original.peak_bytes == pytest.approx(4 * tensor + 132 * 1024 * 4, rel=0.001)
    assert measurement.original.peak_bytes - measurement.variant.peak_bytes == tensor


def test_spills_are_read_from_the_compiler(lab):
    measurement = measure(lab, edit(lab, "maxnreg=24", "maxnreg=128"))
    assert measurement.variant.launches[1].spill_bytes == 0 < measurement.original.launches[1].spill_bytes


def test_a_crash_costs_one_child_and_the_lab_goes_on(lab):
    with pytest.raises(ExperimentFailed, match="killed by SIGABRT"):
        measure(lab, edit(lab, "import torch\n", "import os, torch\nos.abort()\n"))
    assert measure(lab, edit(lab, "num_warps = 4", "num_warps = 8")).variant.launches[1].num_warps == 8


def test_the_dry_gate_runs_the_fp32_tests_on_the_patched_file(lab):
    original = lab.run(TESTS)
    assert (len(original.passed), original.failed, original.skipped) == (2, {}, 2)
    assert set(lab.run(TESTS.model_copy(update={"patch": before_backward_returns(lab, "dx += 1")})).failed) == set(
        original.passed
    )


def test_ruffs_fixes_are_applied_once(lab):
    untidy = edit(lab, "import torch\n", "import torch, os\n").files
    patch = edit(lab, "num_warps = 4", "num_warps=( 8 )")
    assert lab.restyle(patch) == edit(lab, "num_warps = 4", "num_warps = 8")
    assert lab.restyle(patch.model_copy(update={"files": untidy})).diff == ""
    with pytest.raises(StyleFailed, match="F821"):
        lab.restyle(edit(lab, "num_warps = 4", "num_warps = unknown"))


def test_style_faults_of_the_original_are_left_alone(toy, cache):
    kernel = toy / "src/liger_kernel/ops/gain.py"
    kernel.write_text(kernel.read_text() + "unformatted=  unknown\n")
    with open_lab(toy, "test", Device.CPU) as lab:
        assert lab.restyle(patch := edit(lab, "num_warps = 4", "num_warps = 8")) == patch


def test_a_hung_child_is_ended(toy, cache, monkeypatch):
    monkeypatch.setenv("LIGER_PERF_EXPERIMENT_SECONDS", "8")
    with open_lab(toy, "test", Device.CPU, GpuFamily.AMPERE) as lab:
        assert (lab.machine("gain").capability, lab.machine("gain").liger_arch) == ((8, 0), "ampere")
        with pytest.raises(ExperimentFailed, match="did not finish within 8 s"):
            measure(lab, edit(lab, "import torch\n", "import time, torch\ntime.sleep(600)\n"))


def test_a_child_that_runs_out_of_time_while_compiling_says_so(toy, cache, monkeypatch):
    monkeypatch.setenv("LIGER_PERF_EXPERIMENT_SECONDS", "8")
    unrolled = "    for _ in tl.static_range(10**6):\n        tl.store(y, 0)\n    for start in"
    stalled = "import time, torch, liger_perf_runners.exchange.compiling_notes as notes\n"
    stalled += "notes.note(0, '_slow')\ntime.sleep(600)\n"
    with open_lab(toy, "test", Device.CPU) as lab:
        with pytest.raises(OutOfTime, match=r"within 8 s\. Triton was still compiling `_gain_forward`\."):
            measure(lab, edit(lab, "    for start in", unrolled))
        # A dry run's contender compiles nothing, so this one only acts as if it did.
        with pytest.raises(OutOfTime, match=r"not ready in time\. Triton was still compiling `_slow`\."):
            verdict_unread(lab, edit(lab, "import torch\n", stalled))


def test_a_wrong_setting_is_named(toy, monkeypatch):
    monkeypatch.setenv("LIGER_PERF_SCRIPT_RUNS", "some")
    with pytest.raises(Refusal, match="LIGER_PERF_SCRIPT_RUNS: Input should be"), open_lab(toy, "test", Device.CPU):
        pass


def test_a_test_run_that_is_cut_short_is_no_pass(toy, cache):
    with (toy / "test/transformers/test_gain.py").open("a") as tests:
        tests.write("\n\ndef test_fails():\n    assert False\n\n\ndef test_stops():\n    pytest.exit('enough')\n")
    with open_lab(toy, "test", Device.CPU) as lab, pytest.raises(ExperimentFailed, match="before it had run all"):
        lab.run(TESTS)


def test_a_large_folder_is_copied_only_for_an_experiment_that_needs_it(toy, cache, monkeypatch):
    (toy / "test/resources").mkdir()
    (toy / "test/resources/words.txt").write_text("words")
    (toy / "test/resources/secret.txt").symlink_to(toy.parent)
    with open_lab(toy, "test", Device.CPU) as lab:
        assert lab.files("test/resources/*") == []
        monkeypatch.setattr(Identify, "large_folders", ("test/resources",))
        lab.machine()
        assert lab.files("test/resources/**/*") == ["test/resources/words.txt"]
