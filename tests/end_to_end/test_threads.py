"""The real bot and the real runner, through HTTP, in a dry run."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from fixtures import ROOT, few_cases
from liger_perf_bot.stand_in import READER, State
from liger_perf_workflows.request import Device, Pass
from liger_perf_workflows.search.records import Report, SearchRecord
from liger_perf_workflows.workspace import Workspace

# A dry run pretends to be whichever GPU is asked for. This runner is a Hopper regardless.
HOPPER_RUNNER = """
from liger_perf_runners.lab import local, simulated_gpus
from liger_perf_runners.remote.run_job import run_job
local.simulated_gpu = lambda _: simulated_gpus.simulated_gpu(local.GpuFamily.HOPPER)
raise SystemExit(run_job())
"""


def assert_refused(thread, answer):
    assert thread.wait_for_end().state is State.FAILED
    assert answer in thread.last_answer
    assert thread.pull_requests == []


def test_a_comment_becomes_a_draft_pull_request_on_real_liger(start, liger):
    stand_in = start(liger, runner_command=few_cases.RUNNER)
    thread = stand_in.thread().comment("/liger-perf optimize jsd variants=1")
    profile = thread.wait_for_checkpoint()
    assert "moves about" in profile.text
    profile.react("+1", by=READER)
    thread.settle()
    assert thread.job.state is State.AWAITING_APPROVAL
    profile.react("+1")
    table = thread.wait_for_checkpoint()
    assert "**Offered**, untimed" in table.text and "inner" not in table.text and not thread.pull_requests
    table.react("+1")
    assert thread.wait_for_end().state is State.DONE

    (pull,) = thread.pull_requests
    assert pull.draft and "src/liger_kernel/ops/jsd.py" in pull.changed_files
    assert pull.title == "[Perf] Optimize jsd: fewer bytes and launches for Hopper (unmeasured)"
    assert not any(claim in text for text in (table.text, pull.body) for claim in ("µs", "× faster"))
    workspace = Workspace(thread.workspace)
    report, search_record = workspace.load("report", Report), workspace.load("comparison", SearchRecord)
    assert report.variant == search_record.leader and report.patch.digest[:12] in table.text
    assert report.patch.sources == {path: stand_in.read(path, pull.branch).decode() for path in pull.changed_files}
    assert all(each.variant.cost(Pass.FULL) < each.original.cost(Pass.FULL) for each in report.measurements[:4])
    assert report.verification.lines_run and not report.verification.lines_not_run and report.gate.passed
    kept = {path.name for path in workspace.root.iterdir()}
    assert {"jsd_original.py", "profile.md", "comparison.md", "report.md", "jsd_v1_notes.md"} <= kept


def test_an_unknown_kernel_gets_the_nearest_name(start, toy):
    assert_refused(start(toy).thread().comment("/liger-perf optimize gian"), "Did you mean `gain`?")


@pytest.mark.parametrize("file", ["benchmark/scripts/benchmark_gain.py", "test/transformers/test_gain.py"])
def test_a_missing_file_is_named(start, toy, file):
    (toy / file).unlink()
    assert_refused(start(toy).thread().comment("/liger-perf optimize gain"), f"(`{file}`)")


def test_a_runner_with_no_gpu_says_so(start, toy):
    assert_refused(start(toy, Device.CUDA).thread().comment("/liger-perf optimize gain"), "has no NVIDIA GPU")


def test_a_gpu_of_another_family_is_refused(start, toy):
    thread = start(toy, runner_command=[sys.executable, "-c", HOPPER_RUNNER]).thread()
    thread.comment("/liger-perf optimize gain gpu=blackwell")
    assert_refused(thread, "asks for `gpu=blackwell`, but the runner's GPU is simulated H100 (hopper)")


def test_the_real_runner_profiles_a_pull_requests_head_as_a_workflow_run(start, toy):
    shutil.copytree(ROOT / ".github", toy / ".github")
    stand_in = start(toy, launcher="actions")
    actions = stand_in.github.actions
    actions.runners.append({"self-hosted", "gpu"})
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    actions.runner_environment = os.environ | actions.runner_environment | path
    kernel = "src/liger_kernel/ops/gain.py"
    source = (toy / kernel).read_text() + "# From the pull request.\n"
    thread = stand_in.pull_request({kernel: source}).comment("/liger-perf profile gain")
    assert thread.wait_for_end().state is State.DONE, thread.transcript()
    assert (thread.workspace / "gain_original.py").read_text() == source
    thread.wait_until(lambda: [run.conclusion for run in actions.runs] == ["success"])
