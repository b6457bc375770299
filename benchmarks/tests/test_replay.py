"""The replay harness around a real dry run. The replies are fixtures for the toy kernel, not results."""

import json
import subprocess
import sys

from benchmarks.replay import LABEL, WAITING
from fixtures import ROOT
from liger_perf_workflows.search.records import SearchRecord
from liger_perf_workflows.workspace import Workspace

KERNEL = "src/liger_kernel/ops/gain.py"
PRODUCT = "upstream * weight"


def reply(replace):
    edits = [{"path": KERNEL, "find": PRODUCT, "replace": replace}]
    return json.dumps({"hypothesis": "A fixture.", "technique": "reordered", "base": "original", "edits": edits})


def test_given_files_and_replayed_replies_meet_in_one_job_that_stops_and_resumes(toy, tmp_path, cache, monkeypatch):
    # All the code here is the test's own, and not every CI machine can isolate.
    monkeypatch.setenv("LIGER_PERF_ISOLATION", "off")
    recordings, workspace, source = tmp_path / "recordings", tmp_path / "job", (toy / KERNEL).read_text()
    (wrong := tmp_path / "wrong.py").write_text(source.replace(PRODUCT, "upstream + weight"))
    (ugly := tmp_path / "ugly.py").write_text(source.replace(PRODUCT, "upstream * wieght"))

    def replay(*words):
        command = [sys.executable, "-m", "benchmarks.replay", "--recordings", recordings, "--workspace", workspace]
        command += ["gain", "--repo", toy, "--device", "cpu", *words]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        results = json.loads((recordings / "results.json").read_text())
        assert done.returncode == (WAITING if results["waiting_for"] else 0), done.stderr
        return results

    def answer(results, text):
        (recordings / f"{results['waiting_for']}.reply").write_text(text)
        return (workspace / "requests" / f"{results['waiting_for']}.txt").read_text()

    first = replay("--variant", wrong, ugly, "scope=forward", "variants=5")
    question = answer(first, reply("upstream * tl.no_such_function(weight)"))
    for part in (source, "`_gain_backward`: grid (132", "`wrong.py`", "Rejected. Wrong.", "F821"):
        assert part in question

    second = replay()
    assert "no_such_function" in second["replies"][0]["failure"]
    assert second["replies"][0]["failure"] in answer(second, reply("weight * upstream")).rpartition("= user =")[2]

    # The job has had its one idea, so a smaller budget ends it with the repair.
    last, search_record = replay("variants=1"), Workspace(workspace).load("comparison", SearchRecord)
    assert [each["request_sha256"] for each in last["replies"]] == [first["waiting_for"], second["waiting_for"]]
    assert (last["failed_replies"], last["waiting_for"], search_record.attempt) == (1, None, 3)
    assert (search_record.variants[-1].is_repair, search_record.variants[-1].rejection) == (True, "")
    assert LABEL in (workspace / "comparison.md").read_text()
    assert not [path for path in recordings.iterdir() if "def _gain_forward" in path.read_text()]
