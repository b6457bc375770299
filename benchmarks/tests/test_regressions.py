import subprocess

from benchmarks.common import Results
from benchmarks.regressions import Suite
from liger_perf_workflows.request import Device


def test_one_rows_head_can_be_the_next_rows_base(tmp_path):
    for version in "abc":
        (source := tmp_path / f"liger-{version}/src").mkdir(parents=True)
        (source / "version").write_text(version)
    (repo := tmp_path / "repo").mkdir()
    suite = Suite(repo, tmp_path, Device.CPU, tmp_path / "out", runs=1)

    def version_at(commit):
        return subprocess.check_output(["git", "show", f"{commit}:src/version"], cwd=repo, text=True)

    for versions in ("ab", "bc", "ac"):
        base, head = suite._tags(*versions)
        assert (version_at(base), version_at(f"{head}^"), version_at(head)) == (versions[0], *versions)

    *_, last = suite._tags(*"cab")
    assert [version_at(f"{last}~{back}") for back in (2, 1, 0)] == list("cab")


def test_two_rows_on_one_kernel_keep_their_reports_apart(tmp_path, monkeypatch):
    folders = []
    monkeypatch.setattr(Suite, "_tags", lambda _, *versions: versions)
    monkeypatch.setattr(Suite, "_run", lambda _, folder, *words: folders.append(folder) or {})
    suite = Suite(tmp_path, None, Device.CPU, tmp_path / "out", runs=1)

    suite.layer_norm()
    suite.layer_norm_mended()

    assert folders == ["bench-layer_norm", "bench-layer_norm_mended"]


def test_a_row_that_is_saved_as_it_grows_counts_by_its_last_state(tmp_path):
    Results(file := tmp_path / "rows.json").add("earlier", {"holds": False})
    results = Results(file)

    results.add("growing", {"holds": False, "runs": 1})
    assert (results.exit_status, Results(file).rows["growing"]["runs"]) == (1, 1)

    results.add("growing", {"holds": True, "runs": 2})
    assert results.exit_status == 0
    assert Results(file).rows == {"earlier": {"holds": False}, "growing": {"holds": True, "runs": 2}}
