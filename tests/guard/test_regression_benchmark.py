import subprocess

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
