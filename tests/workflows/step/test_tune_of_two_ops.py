"""A loss that is called once and has much to gain, beside a norm that is called a hundred times and has little."""

import json
from dataclasses import dataclass

import pytest

from fixtures.made_up import OPENING, SOURCE, Offers, Unwatched, case, gate_file, script_file
from fixtures.made_up_steps import GB, MadeUpStepLab
from liger_perf_runners.terminal.workspace import TerminalJob
from liger_perf_workflows.lab import model_experiments as asked
from liger_perf_workflows.lab.experiments import Measure, RecordTests, RunTests
from liger_perf_workflows.lab.protocol import ExperimentFailed, OutOfTime
from liger_perf_workflows.liger.paths import MONKEY_PATCH, Texts, kernel_file
from liger_perf_workflows.optimize.search import search
from liger_perf_workflows.options.model_requests import parse_tune
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.revision import Change, Revision
from liger_perf_workflows.search.records import SearchRecord
from liger_perf_workflows.step import tuning
from liger_perf_workflows.step.tuning_report import Tuned
from liger_perf_workflows.step.workflows import TUNE
from liger_perf_workflows.workflow import Approval, Next, StageContext
from liger_perf_workflows.workspace import Workspace

CALLS_AND_MS = {"loss": (1, 70), "norm": (100, 10)}
CRASHES = {"step": {"raises": "An illegal memory access."}}


@dataclass
class TwoOps(MadeUpStepLab):
    """A variant has the milliseconds that it `saves` in a step, and what it `adds` to the peak of 10 GB."""

    stalls: str = ""
    hangs_in_tests: str = ""
    share_of_limit: float = 0.1

    def files(self, pattern):
        paths = [path(each) for each in CALLS_AND_MS for path in (kernel_file, script_file, gate_file)]
        return Texts(dict.fromkeys([MONKEY_PATCH, *paths], SOURCE)).files(pattern)

    def run(self, experiment):
        if isinstance(experiment, RecordTests) and experiment.kernel == self.stalls:
            raise OutOfTime("It did not finish.")
        if isinstance(experiment, RunTests) and gate_file(self.hangs_in_tests) in experiment.tests:
            raise OutOfTime("It did not finish.")
        return super().run(experiment)

    def _variants(self, experiment):
        sources = experiment.patch.sources.values() if experiment.patch else []
        return [json.loads(each.removeprefix(OPENING)) for each in sources]

    def _told(self, experiment):
        return {name: its for each in self._variants(experiment) for name, its in each.get("step", {}).items()}

    def _RunSteps(self, experiment):
        if failure := self._told(experiment).get("raises"):
            raise ExperimentFailed(failure)
        told = self._variants(experiment)
        seconds, peak = 0.15 - sum(e["saves"] for e in told) / 1000, 10 + sum(e["adds"] for e in told)
        ops = [
            asked.OpInStep(
                kernel=kernel,
                forwards=count,
                backwards=count,
                triton_launches=count,
                gpu_us=1000 * ms,
                calls=[asked.CountedCall(case=case(8192, 1024, "step"), count=count)],
            )
            for kernel, (count, ms) in CALLS_AND_MS.items()
        ]
        return asked.Run(
            losses=[11 - step for step in range(7)],
            seconds=[seconds * self.rng.lognormvariate(0, self.noise)] * 5,
            peak_bytes=int(peak * GB),
            state_bytes=GB,
            profile=asked.StepProfile(gpu_us=1e6 * seconds, ops=ops * experiment.liger),
        )


def variant(kernel, speedup, adds=0, memory=1, **more):
    saves = CALLS_AND_MS[kernel][1] * (1 - 1 / speedup)
    times = {"forward": 1 / speedup, "backward": 1 / speedup, "memory": memory}
    return {"path": kernel_file(kernel), "saves": saves, "adds": adds, **times, **more}


class Tune:
    def __init__(self, folder, monkeypatch):
        self.offers, self.lab, self.workspace = [], TwoOps(), Workspace(folder)
        self.request = parse_tune(["llama_1b", "variants=6"], {})
        monkeypatch.setattr(tuning, "search", self._search)
        assert self.run("step").approval_starts == "optimize `loss`, `norm` at these shapes"

    def _search(self, context):
        search(context, [Offers([each for each in self.offers if each["path"] == kernel_file(context.request.kernel)])])

    def run(self, name, approval=None):
        TUNE.stage(name).run(StageContext(self.request, self.workspace, self.lab, Unwatched(), approval))
        return TUNE.stage(name).conclude(self.request, self.workspace)

    def table(self, *offers):
        self.offers = offers
        return self.run("tune")

    def pulls(self, table):
        """By kernel, the variant that its pull request has."""
        (choice,) = table.choices
        outcome = self.run("finalize", Approval(variant=choice.variant, digest=choice.patch.digest))
        assert all(outcome.approved.holds(each.patch) for each in outcome.pull_requests)
        return {
            each.part: json.loads(each.patch.sources[kernel_file(each.part)].removeprefix(OPENING))["name"]
            for each in outcome.pull_requests
        }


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
    assert job.pulls(table).keys() == {"loss", "norm"}


def test_final_checks_that_hang_cost_only_their_op_its_pull_request(job):
    table, last = job.table(variant("loss", 5), variant("norm", 3)), TUNE.stage("finalize")
    assert not last.has_a_part(job.request, job.workspace)
    job.lab.hangs_in_tests = "loss"
    with pytest.raises(Refusal, match=r"checks of `loss` could not finish\. It did not finish\. `norm` passed them"):
        job.pulls(table)
    assert last.has_a_part(job.request, job.workspace)
    outcome = last.conclude(job.request, job.workspace)
    assert ([each.part for each in outcome.pull_requests], outcome.result.passed["loss"]) == (["norm"], False)
    assert "The checks of `loss` did not finish." in outcome.message
    job.lab.hangs_in_tests = "norm"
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
