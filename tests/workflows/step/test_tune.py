from functools import partial

import pytest

from fixtures.made_up import Job, Offers, Unwatched
from fixtures.made_up_steps import MadeUpStepLab
from liger_perf_workflows.judging import wording
from liger_perf_workflows.lab.experiments import Measure, ReadCounters
from liger_perf_workflows.optimize.search import search
from liger_perf_workflows.options.model_requests import parse_tune
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.revision import Change, Revision
from liger_perf_workflows.step import tuning
from liger_perf_workflows.step.workflows import TUNE
from liger_perf_workflows.workflow import Approval, Next, StageContext
from liger_perf_workflows.workspace import Workspace

FAST = {"forward": 0.5, "backward": 0.5, "memory": 1.04, "step": {"seconds": 0.0967, "peak": 20.2}}


class Tune:
    def __init__(self, folder, monkeypatch, told, words="llama_1b", **lab):
        monkeypatch.setattr(tuning, "search", partial(search, proposers=[Offers([told])]))
        self.request, self.workspace, self.lab = parse_tune(words.split(), {}), Workspace(folder), MadeUpStepLab(**lab)
        self.first, self.table = self.run("step"), self.run("tune")

    def run(self, name, approval=None):
        TUNE.stage(name).run(StageContext(self.request, self.workspace, self.lab, Unwatched(), approval))
        return TUNE.stage(name).conclude(self.request, self.workspace)


def test_an_op_is_optimized_at_the_steps_shapes_and_the_step_is_measured_again(tmp_path, monkeypatch, said):
    job = Tune(tmp_path, monkeypatch, FAST)
    assert job.first.approval_starts == "optimize `gain` at these shapes"
    assert next(each for each in job.lab.asked if isinstance(each, Measure)).cases[0].main.shape == (8192, 2048)
    assert not any(isinstance(each, ReadCounters) for each in job.lab.asked)
    said(job.table.message)
    (choice,) = job.table.choices
    (pull,) = job.run("finalize", Approval(variant=choice.variant, digest=choice.patch.digest)).pull_requests
    assert (pull.part, pull.patch) == ("gain", choice.patch)
    assert pull.title == "[Perf] Optimize gain: 2.00x faster on Hopper at the shapes of a llama_1b step"
    assert "the op's GPU time goes from 6.6 ms to 3.3 ms" in pull.body
    with pytest.raises(Refusal, match="not that of this job's winners"):
        job.run("finalize", Approval(variant="v1", digest="another"))


@pytest.mark.parametrize(
    ("in_the_step", "ending", "answer"),
    [
        ({"seconds": 0.1}, Next.DONE, "So there is no pull request"),
        ({"seconds": 0.09, "peak": 20.5}, Next.DONE, "peak memory is over the limit"),
        ({"fits": False}, Next.DONE, "peak memory is over the limit"),
        ({"seconds": 0.09, "error": 0.2}, Next.FAILED, "the gradient of `w` wrong"),
        ({"seconds": 0.09, "drift": 0.01}, Next.FAILED, "its losses move 0.06"),
        ({"seconds": 0.09, "drift": float("nan")}, Next.FAILED, "its losses move inf"),
        ({"seconds": 0.09, "drift": float("nan"), "turn": 2}, Next.FAILED, "its losses move inf"),
        ({"raises": "It did not finish."}, Next.FAILED, "It crashes or hangs. It did not finish."),
        ({"seconds": 0.0993}, Next.DONE, "So there is no pull request"),
    ],
)
def test_a_winner_that_fails_in_the_step_is_not_offered(tmp_path, monkeypatch, in_the_step, ending, answer):
    table = Tune(tmp_path, monkeypatch, FAST | {"step": in_the_step}).table
    assert (table.next, table.choices, answer in table.message) == (ending, [], True)


def test_an_op_may_take_the_memory_that_the_step_can_spare(tmp_path, monkeypatch):
    greedy = FAST | {"memory": 1.3, "step": {"seconds": 0.09, "peak": 21}}
    assert not Tune(tmp_path / "default", monkeypatch, greedy).table.choices
    assert Tune(tmp_path / "more", monkeypatch, greedy, "llama_1b memory=+10%").table.choices


def test_figures_from_another_card_are_named_as_that(tmp_path, monkeypatch):
    job = Tune(tmp_path, monkeypatch, FAST)
    assert "an earlier run" not in job.table.message
    job.lab.gpu = job.lab.gpu.model_copy(update={"gpu": "NVIDIA H200"})
    job.workspace.forget("tuning")
    assert "for `gain` alone are from an earlier run, on NVIDIA H100." in job.run("tune").message


def test_a_long_change_is_not_cut_inside_a_number(tmp_path, monkeypatch):
    table = Tune(tmp_path, monkeypatch, FAST | {"technique": "wide " * 57 + "at widths 2049–8192"}).table
    assert "wide at widths … | 6.6 ms" in table.message


def test_a_long_cause_with_no_spaces_keeps_its_start():
    assert wording.cut("No file: " + "x" * 400, 300) == "No file: " + "x" * 266 + " …"


def test_a_step_that_is_no_faster_is_told_what_is_left(tmp_path, monkeypatch):
    assert "Above their limits: `gain`" in Tune(tmp_path, monkeypatch, FAST | {"step": {"seconds": 0.1}}).table.message


@pytest.mark.parametrize(("gpu_share", "is_named"), [(0.6, True), (0.95, False)])
def test_added_host_time_is_named_where_the_host_bounds_the_step(tmp_path, monkeypatch, gpu_share, is_named):
    table = Tune(tmp_path, monkeypatch, FAST | {"host": 1.06}, gpu_share=gpu_share).table
    assert ("The change to `gain` adds about 6% to the host's time" in table.message) is is_named


def test_a_finished_search_is_not_run_again(tmp_path, monkeypatch):
    job = Tune(tmp_path, monkeypatch, FAST)
    job.lab.asked.clear()
    assert job.run("tune").choices == job.table.choices
    assert not any(isinstance(each, Measure) for each in job.lab.asked)


def test_a_pull_request_of_optimize_says_what_it_saves_in_a_step(tmp_path, monkeypatch):
    monkeypatch.setattr("liger_perf_workflows.training.savings.models_that_may_call", lambda *_: ["llama"])
    (pull,) = Job(tmp_path / "a", MadeUpStepLab()).search(FAST).finalize().pull_requests
    assert "In a training step of `llama_3_8b` (16 layers, 2×2048 tokens, bfloat16, checkpointing)" in pull.body
    slower = Job(tmp_path / "b", MadeUpStepLab()).search(FAST | {"step": {"seconds": 0.105}}).finalize()
    assert slower.next is Next.FAILED and "It makes a training step slower" in slower.message


def test_a_revision_that_comes_to_nothing_says_that_the_diff_is_unchanged(tmp_path, monkeypatch):
    job = Tune(tmp_path, monkeypatch, FAST | {"parts": ["a part", "another"]})
    assert "2. `gain`: another" in job.table.message
    monkeypatch.setattr(tuning, "search", partial(search, proposers=[]))
    job.request = job.request.revised(Revision(by="a", text="", left_out=[Change(key="gain: a part", words="")]))
    revised = job.run("tune")
    assert revised.message.startswith("**The diff for `gain` is unchanged,**")
    assert [each.patch for each in revised.choices] == [each.patch for each in job.table.choices]


@pytest.mark.parametrize(("told", "fault"), [({"fits": False}, "out of memory"), ({"drift": float("inf")}, "NaN")])
def test_a_winner_that_breaks_the_step_by_itself_fails_its_final_checks(tmp_path, monkeypatch, told, fault):
    (choice,) = (job := Tune(tmp_path, monkeypatch, FAST)).table.choices
    usual = job.lab._told
    monkeypatch.setattr(job.lab, "_told", lambda asked: usual(asked) | (told if asked.patch else {}))
    outcome = job.run("finalize", Approval(variant=choice.variant, digest=choice.patch.digest))
    assert (outcome.pull_requests, fault in outcome.message) == ([], True)


@pytest.mark.parametrize(
    ("told", "fault"), [({"raises": "An illegal access."}, "crashes or hangs"), ({"drift": 0.1}, "its losses move 0.6")]
)
def test_a_winner_of_optimize_that_breaks_a_step_gets_no_pull_request(tmp_path, monkeypatch, told, fault):
    monkeypatch.setattr("liger_perf_workflows.training.savings.models_that_may_call", lambda *_: ["llama"])
    outcome = Job(tmp_path, MadeUpStepLab()).search(FAST | {"step": FAST["step"] | told}).finalize()
    assert (outcome.next, outcome.pull_requests, fault in outcome.message) == (Next.FAILED, [], True)


def test_a_step_that_fails_without_the_winner_is_not_held_against_it(tmp_path, monkeypatch):
    monkeypatch.setattr("liger_perf_workflows.training.savings.models_that_may_call", lambda *_: ["llama"])
    (pull,) = Job(tmp_path, MadeUpStepLab(liger={"raises": "No module."})).search(FAST).finalize().pull_requests
    assert "No training step was measured: 3 models that may call this op could not be tried. No module." in pull.body


def test_a_gain_in_doubt_gets_more_rounds_once_the_time_is_up(tmp_path, monkeypatch):
    monkeypatch.setattr("liger_perf_workflows.training.alternation._SECONDS_FOR_EACH", 0)
    job = Tune(tmp_path, monkeypatch, FAST)
    job.lab.noise = 0.015
    (tmp_path / "records/tuning.json").unlink()
    found = job.run("tune").result
    assert (found.pair.speedup().verdict, len(found.plain.rounds)) == ("faster", 4) and len(found.tuned.rounds) > 4
