import pytest

from fixtures.made_up import MACHINE, Job, MadeUpLab, Offers
from liger_perf_workflows.lab.experiments import GateRun
from liger_perf_workflows.optimize.script_runs import merge
from liger_perf_workflows.proposers.host_sizes.proposer import HostSweep
from liger_perf_workflows.proposers.launch_settings.proposer import LaunchSweep
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.workflow import Next

FAST = {"forward": 0.8, "backward": 0.8}


def finalized(folder, behaviour=FAST, **test_runs):
    runs = {name.replace("_", " "): run for name, run in test_runs.items()}
    return Job(folder, MadeUpLab(test_runs=runs)).search(behaviour).finalize()


def test_a_winner_gets_a_pull_request_that_ticks_only_what_ran(tmp_path, said):
    outcome = finalized(tmp_path)
    pull = outcome.pull_requests[0]
    assert (pull.title, pull.draft) == ("[Perf] Optimize gain: 1.25x faster on Hopper", False)
    said(pull.body)
    assert (tmp_path / outcome.images[0]).read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "report.md").read_text() == outcome.message


def test_a_test_that_the_original_passes_blocks_the_pull_request(tmp_path, said):
    outcome = finalized(tmp_path, variant=(["test_a"], {"file.py::test_b": "AssertionError: off by 3"}))
    assert (outcome.next, outcome.pull_requests) == (Next.FAILED, [])
    said(outcome.message)


def test_a_test_that_the_original_fails_too_is_listed(tmp_path, said):
    outcome = finalized(tmp_path, variant=(["test_a"], {"test_b": "flaky"}), original_alone=([], {"test_b": "flaky"}))
    assert outcome.pull_requests
    said(outcome.message)


@pytest.mark.parametrize(
    ("alone", "among_the_others", "opens"),
    [
        ("Off by 0.25 at 0x7fa0", {}, True),
        ("A buffer is still live", {}, False),
        ("A buffer is still live", {"test_b": "A buffer is still live"}, True),
    ],
)
def test_a_test_that_the_original_fails_only_alone_excuses_no_other_failure(tmp_path, alone, among_the_others, opens):
    runs = {
        "variant": {"test_b": "Off by 3 at 0x7bc8"},
        "original_alone": {"test_b": alone},
        "original": among_the_others,
    }
    outcome = finalized(tmp_path, **{name: (["test_a"], failed) for name, failed in runs.items()})
    assert bool(outcome.pull_requests) is opens


def test_the_ops_own_test_file_is_run_too(tmp_path, monkeypatch):
    job = Job(tmp_path).search(FAST)
    usual = job.lab.files
    monkeypatch.setattr(job.lab, "files", lambda its: usual(its) + [its] * (its == "test/ops/test_gain.py"))
    assert "`test/ops/test_gain.py`" in job.finalize().pull_requests[0].body


def test_no_test_passed_is_not_a_pass(tmp_path, said):
    outcome = finalized(tmp_path, variant=([], {}))
    assert outcome.pull_requests == []
    said(outcome.message)


@pytest.mark.parametrize(("message", "opens"), [("CUDA out of memory", True), ("AssertionError", False)])
def test_only_a_test_that_ran_out_of_memory_gets_a_second_run(tmp_path, message, opens):
    outcome = finalized(tmp_path, variant=(["test_a"], {"test_b": message}), variant_alone=(["test_b"], {}))
    assert bool(outcome.pull_requests) is opens


def test_a_gain_that_is_gone_when_timed_again_opens_nothing(tmp_path, said):
    outcome = finalized(tmp_path, {"once": FAST})
    assert outcome.pull_requests == []
    said(outcome.message)


def test_a_guardrail_broken_when_timed_again_opens_nothing(tmp_path, said):
    outcome = finalized(tmp_path, FAST | {"memory": 1.1, "once": {"memory": 1}})
    assert outcome.pull_requests == []
    said(outcome.message)


def test_only_the_approved_diff_is_finalized(tmp_path):
    with pytest.raises(Refusal, match="approved diff is not among"):
        Job(tmp_path).search(FAST).finalize(digest="0" * 64)


def test_another_kind_of_gpu_cannot_finalize(tmp_path):
    job = Job(tmp_path).search(FAST)
    job.lab.gpu = MACHINE.model_copy(update={"gpu": "NVIDIA A100", "capability": (8, 0)})
    with pytest.raises(Refusal, match="search ran on NVIDIA H100, but this runner has NVIDIA A100"):
        job.finalize()


def test_the_scripts_rows_are_merged_into_three_providers():
    merged = merge("kernel_provider,y\ntorch,9\nliger,5\n", "kernel_provider,y\ntorch,8\nliger,4\n")
    assert merged.splitlines() == ["kernel_provider,y", "torch,9", "liger (original),5", "liger (optimized),4"]


@pytest.mark.parametrize(("host", "said"), [(1.05, True), (1, False)])
def test_a_pull_request_owns_up_to_the_host_time_that_it_adds(tmp_path, host, said):
    assert (
        "adds about 5% to the host's time" in finalized(tmp_path, FAST | {"host": host}).pull_requests[0].body
    ) is said


def test_a_pull_request_says_why_it_helps_and_where_it_applies(tmp_path, said):
    body = finalized(tmp_path).pull_requests[0].body
    said(body)


@pytest.mark.parametrize(("proposer", "alone"), [(LaunchSweep.name, True), (HostSweep.name, False)])
def test_a_diff_with_lines_that_other_gpus_run_is_not_said_to_apply_on_one_alone(tmp_path, proposer, alone):
    body = Job(tmp_path).search(Offers([FAST], proposer)).finalize().pull_requests[0].body
    assert ("It applies on Hopper only" in body, "Other GPUs get any part" in body) == (alone, not alone)


@pytest.mark.parametrize(("failed", "passes_later"), [({"test_a": "A race"}, False), ({}, True)])
def test_checks_that_failed_are_tried_again_unless_the_results_were_wrong(tmp_path, failed, passes_later):
    job = Job(tmp_path, MadeUpLab(test_runs=dict.fromkeys(["variant", "variant alone"], ([], failed)))).search(FAST)
    assert job.finalize().next is Next.FAILED
    job.lab.test_runs = {}
    assert bool(job.finalize().pull_requests) is passes_later


def test_a_resumed_search_rejects_a_winner_that_proved_wrong_and_offers_the_one_before(tmp_path):
    failing = dict.fromkeys(["variant", "variant alone"], ([], {"test_a": "A race"}))
    job = Job(tmp_path, MadeUpLab(test_runs=failing)).search(FAST, FAST | {"forward": 0.3, "backward": 0.3})
    assert (job.offered, job.finalize().next) == (["v2", "v1"], Next.FAILED)
    assert job.search().offered == ["v1"] and "v2 failed the final checks" in job.outcome.message


def test_a_test_that_runs_out_of_memory_shows_no_wrong_results(tmp_path, monkeypatch):
    job = Job(tmp_path, MadeUpLab()).search(FAST)
    starved = GateRun(passed=[], failed={"a": "out of memory"}, starved=["a"], skipped=0, expected_failures=0)
    with monkeypatch.context() as once:
        usual = job.lab._RunTests
        once.setattr(job.lab, "_RunTests", lambda asked: starved if asked.patch else usual(asked))
        assert job.finalize().next is Next.FAILED
    assert job.search().finalize().pull_requests
