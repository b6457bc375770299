"""The replay harness around a real dry run. The turns are fixtures for the toy kernel, not results."""

import json
import subprocess
import sys

from benchmarks.replay import LABEL, WAITING
from fixtures import ROOT
from liger_perf_workflows.search.records import SearchRecord
from liger_perf_workflows.workspace import Workspace

KERNEL = "src/liger_kernel/ops/gain.py"
PRODUCT = "upstream * weight"


def edit(replace):
    replacements = [{"path": KERNEL, "find": PRODUCT, "replace": replace}]
    return {"name": "edit", "input": {"base": "original", "technique": "reordered", "replacements": replacements}}


def on(version, *tools, **more):
    return [{"name": tool, "input": {"version": version, **more}} for tool in tools]


def test_given_files_and_replayed_turns_meet_in_one_job_that_stops_and_resumes(toy, tmp_path, cache, monkeypatch):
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

    def answer(results, *calls):
        (recordings / f"{results['waiting_for']}.reply").write_text(json.dumps({"calls": calls}))
        return (workspace / "requests" / f"{results['waiting_for']}.txt").read_text()

    first = replay("--variant", wrong, ugly, "only=claude", "variants=3")
    drafts = edit("upstream * tl.no_such_function(weight)"), edit("upstream - weight"), edit("weight * upstream")
    question = answer(first, *drafts, *on("d1", "compile"), *on("d2", "verify"), *on("d3", "time", "profile"))
    for part in (source, "`_gain_backward`: grid (132", "`wrong.py`", "Rejected. Wrong.", "F821"):
        assert part in question

    second = replay()
    added = answer(second, *on("d3", "submit", technique="reordered", hypothesis="A fixture.")).removeprefix(question)
    for part in ("no attribute 'no_such_function'", "Wrong. At", "keeps every guardrail", "2 launches of Triton's"):
        assert part in added

    last, search_record = replay(), Workspace(workspace).load("comparison", SearchRecord)
    assert [each["request_sha256"] for each in last["turns"]] == [first["waiting_for"], second["waiting_for"]]
    assert ([each["rejection"] for each in last["submitted"]], last["waiting_for"]) == ([""], None)
    swept = search_record.variants[-1]
    assert (swept.builds_on, swept.is_follow_up, swept.written_by_model) == ("v3", True, True)
    assert "weight * upstream" in swept.patch.diff
    assert LABEL in (workspace / "comparison.md").read_text()
    assert not [path for path in recordings.iterdir() if "def _gain_forward" in path.read_text()]
