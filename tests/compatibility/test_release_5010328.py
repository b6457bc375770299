"""What commit 5010328 stored and printed. `files.tar.gz` holds its dry runs on the toy checkout."""

import json
import re
import subprocess
import tarfile
from pathlib import Path

import pytest

from liger_perf_bot.inbox.commands import parse_comment
from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.workspace import Workspace
from tests.runners.command_line import in_this_process

RELEASE = Path(__file__).with_name("release_5010328")
REQUESTS = list(map(json.loads, (RELEASE / "requests.jsonl").read_text().splitlines()))


@pytest.fixture
def files(tmp_path, cache):
    with tarfile.open(RELEASE / "files.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def holds_all_of(new, old):
    if isinstance(old, dict):
        return all(name in new and holds_all_of(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == old


@pytest.mark.parametrize("row", REQUESTS, ids=[row["command"] for row in REQUESTS])
def test_a_command_gives_the_same_json_and_its_stored_request_can_be_retried(row):
    (start,) = parse_comment(f"/liger-perf {row['command']}", WORKFLOWS).commands
    assert start.as_json() == row["parsed"]
    stored = WORKFLOWS[start.workflow].request_type.model_validate(row["stored"])
    pinned = {"good": "a" * 40, "bad": "b" * 40} if "good" in row["parsed"] else {}
    assert stored.again() == start.request.model_copy(update=pinned)


@pytest.mark.parametrize("name", ["bench", "check"])
def test_a_finished_stage_is_read_whole(files, name):
    workflow = WORKFLOWS[name]
    result = workflow.stage(name).conclude(workflow.parse([], {}), Workspace(files / name)).result
    assert holds_all_of(result.model_dump(mode="json"), json.loads((files / name / f"records/{name}.json").read_text()))
    assert result.verdict == "slower"


def test_a_stopped_dry_run_goes_on_and_judges_its_variant_by_what_it_can_count(files):
    place = ["--repo", files / "checkout", "--workspace", files / "stopped", "--device", "cpu"]
    done = in_this_process("optimize", "gain", *place, "--resume", "--json")
    result = json.loads(done.stdout)
    assert (result["kernel"], result["status"], list(result["messages"])) == ("gain", "done", ["search"])
    assert re.search(r"\| v1 \| .*warps.* \| Counts no better \|", result["messages"]["search"])


def test_a_check_takes_up_its_open_regression(files):
    subprocess.run(["git", "clone", "-q", files / "history.bundle", files / "clone"], check=True, capture_output=True)
    (known,) = json.loads((files / "state.json").read_text())["open"]
    place = ["--repo", files / "clone", "--workspace", files / "next", "--device", "cpu"]
    done = in_this_process("check", "--state", files / "state.json", *place, "--force", "--json")
    (found,) = json.loads(done.stdout)["regressions"]
    assert (done.returncode, found["culprit"], found["status"]) == (1, known["culprit"], "still slower")
