"""Which of two ops' winners `tune` applies."""

import pytest

from fixtures.two_ops import CRASHES, Tune, variant
from liger_perf_runners.terminal.workspace import TerminalJob
from liger_perf_workflows.lab.experiments import Measure
from liger_perf_workflows.options.model_requests import parse_tune
from liger_perf_workflows.revision import Change, Revision
from liger_perf_workflows.search.records import SearchRecord
from liger_perf_workflows.step.tuning_report import Tuned
from liger_perf_workflows.workflow import Next
from liger_perf_workflows.workspace import Workspace


@pytest.fixture
def job(tmp_path, monkeypatch):
    return Tune(tmp_path, monkeypatch)


def test_the_winner_whose_memory_buys_least_is_left_out_with_its_price(job):
    table = job.table(variant("loss", 5, adds=0.15, memory=1.2), variant("norm", 1.3, adds=0.12, memory=1.01))
    assert "it grows by 2.70%, which memory=+3% would allow" in table.message
    assert job.pulls(table) == {"loss": "v1"}


def test_a_winner_over_the_limit_gives_way_to_a_leaner_variant(job):
    table = job.table(variant("loss", 4, adds=0.1, memory=1.1), variant("loss", 5, adds=0.21, memory=1.3))
    assert "has v1, since its winner takes more memory" in table.message
    assert job.pulls(table) == {"loss": "v1"}


def test_each_pull_request_keeps_the_limit_without_the_others(job):
    table = job.table(variant("loss", 5, adds=-0.1), variant("norm", 1.3, adds=0.28))
    assert job.pulls(table) == {"loss": "v1"}


def test_a_search_that_fails_is_reported_and_is_tried_again(job):
    job.lab.stalls = "loss"
    table = job.table(variant("loss", 5))
    assert (table.next, table.message.startswith("**The search for `loss` failed")) == (Next.FAILED, True)
    job.lab.stalls = ""
    assert job.pulls(job.table(variant("loss", 5))) == {"loss": "v1"}
    job.lab.asked.clear()
    assert job.table().choices and not job.lab.asked


def test_revising_one_op_leaves_the_other_as_it_was(job):
    norms = [variant("norm", 1.1**power) for power in range(1, 9)]
    before = job.pulls(job.table(*(variant("loss", each, parts=["chunks", "warps"]) for each in (2, 3, 4)), *norms))
    job.request = job.request.revised(
        Revision(by="a", text="", part="loss", left_out=[Change(key="loss: warps", words="")])
    )
    assert job.pulls(job.table(variant("loss", 3.5, parts=["chunks"]), *norms[3:])) == {"loss": "v4"}
    assert Tuned(job.request, job.workspace).applied["norm"].name == before["norm"]


def test_a_harmless_winner_is_not_left_out_for_the_memory_of_another(job):
    table = job.table(variant("loss", 5, adds=0.25, memory=1.2), variant("norm", 1.3, adds=0.02))
    assert job.pulls(table) == {"norm": "v1"}


def test_the_memory_that_the_table_offers_can_be_given_on_resuming(job):
    assert "memory=+3% would allow" in job.table(variant("loss", 5, adds=0.25, memory=1.2)).message
    stopped = TerminalJob.on(job.lab, job.lab.gpu, job.request, [], {})
    job.request = stopped.continued_by(parse_tune(["llama_1b", "memory=+3%"], {}))
    job.lab.asked.clear()
    table = job.table()
    assert not any(isinstance(each, Measure) for each in job.lab.asked)
    assert job.pulls(table) == {"loss": "v1"}


@pytest.mark.parametrize(
    ("told", "why"),
    [
        ({"step": {"error": 0.2}}, "Its v1 breaks the step. It gets the gradient"),
        (CRASHES, "Its v1 breaks the step. It crashes or hangs. An illegal memory access"),
        ({"saves": -9}, "× (1.06–1.06) slower"),
    ],
)
def test_a_bad_winner_is_named_and_the_other_goes_on(job, told, why):
    table = job.table(variant("loss", 1.15), variant("norm", 1.3) | told)
    assert why in next(line for line in table.message.splitlines() if line.startswith("| `norm`"))
    assert job.pulls(table) == {"loss": "v1"}


def test_the_job_fails_if_each_winner_breaks_the_step(job):
    table = job.table(variant("loss", 5) | CRASHES, variant("norm", 1.3) | CRASHES)
    assert (table.next, table.choices) == (Next.FAILED, [])


def test_a_step_that_was_too_noisy_to_judge_is_measured_again(job):
    job.lab.noise = 0.2
    assert not job.table(variant("loss", 1.05)).choices
    job.lab.noise = 0.001
    assert job.table().choices


def test_an_op_that_the_budget_leaves_out_is_named_and_one_that_was_searched_stays(job):
    offers = variant("loss", 5), variant("norm", 1.3)
    for variants, is_searched in ((3, False), (6, True), (3, True)):
        job.request = job.request.model_copy(update={"max_variants": variants})
        table = job.table(*offers)
        assert ("Not searched: `norm`" in table.message) != is_searched
        assert ("`variants=4` would reach further" in table.message) != is_searched
    assert job.pulls(table).keys() == {"loss", "norm"}


def test_a_winner_that_gave_way_to_a_bad_one_comes_back(job):
    table = job.table(variant("loss", 5, adds=0.15) | {"saves": -9}, variant("norm", 3, adds=0.1))
    assert job.pulls(table) == {"norm": "v1"}


@pytest.mark.parametrize(("told", "pulls"), [({}, {"loss": "v2"}), ({"wrong": "stress"}, None)])
def test_a_lean_variant_that_never_led_is_verified_before_it_stands_in(job, told, pulls):
    table = job.table(variant("loss", 5, adds=0.25, memory=1.2), variant("loss", 4) | told)
    assert (job.pulls(table) if table.choices else None) == pulls


def test_a_winner_that_broke_the_step_is_tried_again_on_resuming(job, monkeypatch):
    assert job.pulls(job.table(variant("loss", 5) | CRASHES, variant("norm", 3))) == {"norm": "v1"}
    monkeypatch.setattr(job.lab, "_told", lambda _: {})
    assert job.pulls(job.table()).keys() == {"loss", "norm"}


def test_a_revision_is_of_the_lean_variant_that_was_offered(job):
    job.table(variant("loss", 4, adds=0.1, memory=1.1, parts=["a", "b"]), variant("loss", 5, adds=0.21, memory=1.3))
    job.request = job.request.revised(Revision(by="a", text="", left_out=[Change(key="loss: b", words="")]))
    table = job.table(variant("loss", 3, adds=0.1, memory=1.1, parts=["a"]))
    assert Workspace(job.workspace.root / "loss").load("comparison", SearchRecord).revised == "v1"
    assert job.pulls(table) == {"loss": "v3"}


def test_the_changes_listed_are_of_the_variant_that_is_offered_now(job):
    lean, greedy = variant("loss", 4, adds=0.1, parts=["a", "b"]), variant("loss", 5, 0.25, 1.2, parts=["c", "d"])
    assert job.pulls(job.table(lean, greedy)) == {"loss": "v1"}
    job.request = job.request.model_copy(update={"extra_memory": 3})
    assert "1. `loss`: c\n2. `loss`: d" in job.table().message.replace("\\`", "`")


def test_a_job_with_no_winner_still_says_what_is_left(job):
    assert "**What is left:** Liger's ops take 80.0 ms of GPU time, in a step of 150.0 ms." in job.table().message
