import random

import pytest

from fixtures.made_up import Unwatched
from fixtures.made_up_steps import MadeUpStepLab
from liger_perf_workflows.lab.model_experiments import RunSteps
from liger_perf_workflows.lab.protocol import CannotTime, ExperimentFailed
from liger_perf_workflows.options.model_requests import parse_step
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.step.stage import after_step, step
from liger_perf_workflows.training.alternation import Pair, alternate
from liger_perf_workflows.training.setup import training_for
from liger_perf_workflows.workflow import Next, StageContext
from liger_perf_workflows.workspace import Workspace


def stepped(folder, lab, words="llama_1b"):
    request = parse_step(words.split(), {})
    step(StageContext(request, Workspace(folder), lab, Unwatched()))
    return after_step(request, Workspace(folder))


def test_it_reports_both_versions_and_each_ops_share(tmp_path, said):
    outcome = stepped(tmp_path, lab := MadeUpStepLab(), "llama_1b checkpointing")
    assert outcome.result.pair.speedup().value == pytest.approx(1.25, rel=0.005)
    assert outcome.result.shares[0].limit_us == 33 * 100
    assert [each.liger for each in lab.asked if isinstance(each, RunSteps)] == [False, True, True, False] * 2
    assert (tmp_path / outcome.images[0]).read_bytes().startswith(b"\x89PNG")
    said(outcome.message)


def test_a_step_that_the_host_bounds_says_so_and_a_slower_liger_too(tmp_path):
    message = stepped(tmp_path, MadeUpStepLab(liger={"seconds": 0.25}, gpu_share=0.5)).message
    assert "is 2.00× (" in message and ") slower" in message and "the host (GPU 50% busy)" in message


@pytest.mark.parametrize("error", [0.1, float("nan")])
def test_wrong_gradients_are_not_timed(tmp_path, error):
    outcome = stepped(tmp_path, lab := MadeUpStepLab(liger={"error": error}))
    assert outcome.next is Next.FAILED and "the gradient of `w` wrong" in outcome.message
    assert not any(isinstance(each, RunSteps) for each in lab.asked) and not list(outcome.figures.steps)


def test_a_step_that_only_fits_with_liger_is_a_result(tmp_path):
    assert "runs out of memory without it" in stepped(tmp_path, MadeUpStepLab(plain={"fits": False})).message


@pytest.mark.parametrize(
    ("lab", "words", "answer"),
    [
        (MadeUpStepLab(liger={"fits": False}), "llama", "Try `batch_size=2` or `seq_len=1024` or `checkpointing=on`"),
        (MadeUpStepLab(parameters=32 * 10**9), "llama", "the GPU has 80.0 GB. Try `num_layers=4`"),
        (MadeUpStepLab(), "gpt2", "doesn't patch `gpt2`"),
    ],
)
def test_what_cannot_run_says_what_to_change(tmp_path, lab, words, answer):
    with pytest.raises(Refusal, match=answer):
        stepped(tmp_path, lab, words)


@pytest.mark.parametrize("noise", [0.005, 0.02, 0.1])
def test_unchanged_code_is_seldom_called_faster_or_slower(noise):
    lab = MadeUpStepLab(noise=noise, rng=random.Random(1))
    same = RunSteps(training=training_for(lab, parse_step(["llama"], {})), liger=True)
    pairs = [Pair(before=one, after=other) for one, other in (alternate(lab, [same, same]) for _ in range(200))]
    assert sum(each.speedup().verdict in ("faster", "slower") for each in pairs) <= 10


@pytest.mark.parametrize(("version", "cause"), [("liger", "aren't the plain model's"), ("plain", "even without Liger")])
def test_a_step_whose_losses_turn_nan_has_no_speed(tmp_path, version, cause):
    with pytest.raises(Refusal, match=cause):
        stepped(tmp_path, MadeUpStepLab(**{version: {"drift": float("nan"), "turn": 1}}))


@pytest.mark.parametrize("kind", [ExperimentFailed, CannotTime])
def test_an_op_whose_limit_is_unknown_is_named_and_still_worth_a_search(tmp_path, monkeypatch, kind):
    def fail(self, experiment):
        raise kind("It broke.")

    monkeypatch.setattr(MadeUpStepLab, "_Trace", fail)
    message = stepped(tmp_path, MadeUpStepLab()).message
    assert "`gain` has no limit. It broke." in message and "`gain` may have the most to gain" in message
