"""Which winners of `tune` become pull requests, also after a stop or a revision."""

import random
from contextlib import suppress

import pytest

from fixtures.two_ops import CRASHES, Tune, variant
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.revision import Change, Revision
from liger_perf_workflows.step.workflows import TUNE
from liger_perf_workflows.workflow import Next


@pytest.fixture
def job(tmp_path, monkeypatch):
    return Tune(tmp_path, monkeypatch)


def revise(job, kernel):
    left_out = [Change(key=f"{kernel}: b", words="")]
    job.request = job.request.revised(Revision(by="a", text="", part=kernel, left_out=left_out))


def unsteady(job, monkeypatch, by):
    usual = job.lab._RunSteps

    def run_steps(asked):
        run, factor = usual(asked), by ** ((-1) ** asked.turn) if asked.patch else 1
        return run.model_copy(update={"seconds": [each * factor for each in run.seconds]})

    monkeypatch.setattr(job.lab, "_RunSteps", run_steps)


def test_final_checks_that_hang_cost_only_their_op_its_pull_request(job):
    table, last = job.table(variant("loss", 5), variant("norm", 3)), TUNE.stage("finalize")
    assert not last.has_a_part(job.request, job.workspace)
    job.lab.hangs_in_tests = "loss"
    with pytest.raises(Refusal, match=r"checks of `loss` could not finish\. It did not finish\."):
        job.pulls(table)
    assert last.has_a_part(job.request, job.workspace)
    outcome = last.conclude(job.request, job.workspace)
    assert ([each.part for each in outcome.pull_requests], outcome.result.passed["loss"]) == (["norm"], False)
    assert "The checks of `loss` did not finish." in outcome.message
    job.lab.hangs_in_tests = "norm"
    assert job.pulls(table).keys() == {"loss", "norm"}


def test_wrong_results_stand_after_a_lost_runner_and_after_a_resume(job):
    table = job.table(variant("loss", 5), variant("norm", 3))
    job.lab.fails_tests, job.lab.hangs_in_tests = "loss", "norm"
    with pytest.raises(Refusal, match=r"`loss` failed them\. It fails 1 test"):
        job.pulls(table)
    job.lab.fails_tests = job.lab.hangs_in_tests = ""
    assert job.pulls(table) == {"norm": "v1"}
    resumed = job.table()
    assert resumed.message.startswith("**With 1 change,") and "v1 failed the final checks" in resumed.message
    assert job.pulls(resumed) == {"norm": "v1"}


def test_losses_that_turn_infinite_stand_as_wrong(job, monkeypatch):
    table, usual = job.table(variant("loss", 5)), job.lab._RunSteps

    def diverging(asked):
        return usual(asked).model_copy(update={"losses": [float("inf")] * 7} if asked.patch else {})

    with monkeypatch.context() as once:
        once.setattr(job.lab, "_RunSteps", diverging)
        assert not job.pulls(table)
    assert not job.table().choices


def test_a_change_that_passed_is_offered_again_though_the_step_cannot_show_its_gain(job):
    job.lab.fails_tests = "loss"
    assert job.pulls(job.table(variant("loss", 5), variant("norm", 1.08))) == {"norm": "v1"}
    assert job.pulls(job.table()) == {"norm": "v1"}


def test_a_wrong_stand_in_stays_out_after_another_variant_was_checked(job):
    table = job.table(variant("loss", 4, adds=0.1, memory=1.1), variant("loss", 5, adds=0.25, memory=1.3))
    job.lab.fails_tests = "loss"
    assert not job.pulls(table)
    job.lab.fails_tests, strict = "", job.request
    job.request = strict.model_copy(update={"extra_memory": 10})
    assert job.pulls(job.table()) == {"loss": "v2"}
    job.request = strict
    assert not job.table().choices


def test_a_variant_that_never_led_takes_over_from_a_winner_that_proved_wrong(job):
    job.lab.fails_tests = "loss"
    assert not job.pulls(job.table(variant("loss", 5), variant("loss", 4)))
    job.lab.fails_tests = ""
    assert job.pulls(job.table()) == {"loss": "v2"}


def test_a_stand_in_outlasts_a_larger_budget(job):
    job.request = job.request.model_copy(update={"max_variants": 2})
    offers = variant("loss", 4, adds=0.1, memory=1.1), variant("loss", 5, adds=0.25, memory=1.3), variant("loss", 1.01)
    assert job.pulls(job.table(*offers)) == {"loss": "v1"}
    job.request = job.request.model_copy(update={"max_variants": 12})
    assert job.pulls(job.table(*offers)) == {"loss": "v1"}


def test_a_revision_has_to_fit_beside_the_stand_in_that_is_open(job):
    losses = variant("loss", 4, adds=0.15, memory=1.1), variant("loss", 5, adds=0.25, memory=1.3)
    assert job.pulls(job.table(*losses, variant("norm", 3, parts=["a", "b"]))) == {"loss": "v1", "norm": "v1"}
    revise(job, "norm")
    table = job.table(variant("norm", 2, adds=0.15, parts=["a"]))
    assert not table.choices and "it grows by 3.00%" in table.message


def test_other_failures_get_another_try_only_on_resuming(job, monkeypatch):
    table = job.table(variant("loss", 5), variant("norm", 3))
    with monkeypatch.context() as once:
        once.setattr(job.lab, "_told", lambda asked: CRASHES["step"] if asked.patch else {})
        assert not job.pulls(table)
    assert not job.pulls(table)
    assert job.pulls(job.table()).keys() == {"loss", "norm"}


@pytest.mark.parametrize(("added_ms", "noise"), [(2.4, 0.002), (4.5, 0.01), (7.5, 0.02)])
@pytest.mark.parametrize("seed", range(3))
def test_a_winner_that_slows_the_step_does_not_pass_beside_a_larger_gain(job, added_ms, noise, seed):
    job.lab.noise, job.lab.rng = noise, random.Random(seed)
    assert job.pulls(job.table(variant("loss", 5), variant("norm", 1.3) | {"saves": -added_ms})).keys() == {"loss"}


def test_noise_does_not_excuse_a_large_slowdown(job, monkeypatch):
    table = job.table(variant("loss", 5), variant("norm", 1.3) | {"saves": -6})
    unsteady(job, monkeypatch, by=1.05)
    assert job.pulls(table).keys() == {"loss"}
    assert "It may make a training step slower: 0.96×" in job.conclusion("finalize").message


def test_noise_does_not_hide_a_large_gain_from_its_pull_request(job, monkeypatch):
    monkeypatch.setattr("liger_perf_workflows.training.alternation._SECONDS_FOR_EACH", 0)
    table = job.table(variant("loss", 5))
    unsteady(job, monkeypatch, by=1.17)
    job.pulls(table)
    (pull,) = job.conclusion("finalize").pull_requests
    assert "The step goes from" in pull.body and "no clear change" not in pull.body


def test_nothing_passes_on_a_runner_that_the_step_does_not_fit(job):
    table = job.table(variant("loss", 5))
    job.lab.is_full = True
    with pytest.raises(Refusal, match="no longer fits"):
        job.pulls(table)
    job.lab.is_full = False
    assert job.pulls(table) == {"loss": "v1"}


def test_a_revision_that_is_left_out_asks_for_no_approval(job):
    job.pulls(job.table(variant("loss", 5, adds=0.1, parts=["a", "b"]), variant("norm", 3)))
    revise(job, "loss")
    table = job.table(variant("loss", 5, adds=0.3, parts=["a"]))
    assert (table.next, table.message.startswith("**The revised change to `loss` is left out")) == (Next.FAILED, True)


@pytest.mark.parametrize("trouble", ["fails_tests", "hangs_in_tests"])
def test_a_revision_counts_no_gain_that_has_no_pull_request(job, trouble):
    setattr(job.lab, trouble, "loss")
    with suppress(Refusal):
        job.pulls(job.table(variant("loss", 5), variant("norm", 1.1, parts=["a", "b"])))
    revise(job, "norm")
    table = job.table(variant("norm", 1.08, parts=["a"]))
    assert table.message.startswith("**With 1 change,") and "is as fast" in table.message
    assert job.pulls(table) == {"norm": "v2"}


def test_a_revision_numbers_only_the_changes_that_can_be_dropped(job):
    job.pulls(job.table(variant("loss", 5, parts=["c", "d"]), variant("norm", 3, parts=["a", "b", "e"])))
    revise(job, "norm")
    assert "1. `norm`: a\n2. `norm`: e" in job.table(variant("norm", 2, parts=["a", "e"])).message.replace("\\`", "`")


def test_a_compiled_steps_pull_request_says_that_the_ops_time_is_not(tmp_path, monkeypatch):
    job = Tune(tmp_path, monkeypatch, "compile=on")
    job.pulls(job.table(variant("loss", 5)))
    assert "the op's GPU time without torch.compile goes" in job.conclusion("finalize").pull_requests[0].body
