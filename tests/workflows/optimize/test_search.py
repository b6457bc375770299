import pytest

from fixtures.made_up import Job, MadeUpLab, Offers
from liger_perf_workflows.lab.experiments import RunScript
from liger_perf_workflows.lab.protocol import CannotTime
from liger_perf_workflows.options.kernel_requests import Target
from liger_perf_workflows.search.records import Stop
from liger_perf_workflows.workflow import Next


def takes(share, **more):
    return {"forward": share, "backward": share, **more}


def names(job):
    return [variant.name for variant in job.search_record.variants]


def test_it_stops_when_the_budget_is_spent(tmp_path):
    job = Job(tmp_path, max_variants=2).search(takes(0.9), takes(0.8), takes(0.7))
    assert (job.search_record.stop, names(job), job.offered) == (Stop.BUDGET, ["v1", "v2"], ["v2", "v1"])


def test_it_stops_with_the_last_proposer(tmp_path):
    assert Job(tmp_path).search(takes(0.9)).search_record.stop is Stop.NO_MORE_IDEAS


def test_two_small_gains_in_a_row_end_a_proposer(tmp_path):
    job = Job(tmp_path).search(takes(0.9), takes(0.898), takes(0.896), takes(0.6))
    assert (job.search_record.stop, names(job)) == (Stop.SMALL_GAINS, ["v1", "v2", "v3"])


def test_a_rejected_variant_neither_counts_as_a_small_gain_nor_breaks_the_run(tmp_path):
    wrong = takes(0.5, wrong="smoke")
    job = Job(tmp_path).search(wrong, wrong, takes(1), wrong, takes(1), takes(0.6))
    assert (job.search_record.stop, len(names(job))) == (Stop.SMALL_GAINS, 5)


def test_a_real_gain_starts_the_count_again(tmp_path):
    assert Job(tmp_path).search(takes(1), takes(0.9), takes(0.9), takes(0.8)).offered[0] == "v4"


def test_a_stalled_proposer_gives_way_to_the_next(tmp_path):
    job = Job(tmp_path).search(Offers([takes(1)] * 4, "first"), Offers([takes(0.8)], "second"))
    assert [variant.proposer for variant in job.search_record.variants] == ["first", "first", "second"]


def test_each_proposer_keeps_a_share_of_the_budget(tmp_path):
    improving = [takes(0.95 - step / 20) for step in range(6)]
    job = Job(tmp_path, max_variants=4).search(Offers(improving, "first"), Offers(improving[2:], "second"))
    assert [variant.proposer for variant in job.search_record.variants] == ["first", "first", "second", "second"]


def test_it_stops_when_the_target_is_met(tmp_path, said):
    target = Target(pass_="backward", below=0.085, unit="ms", shape={"hidden_size": 4096})
    job = Job(tmp_path, target=target).search(takes(0.9), takes(0.8), takes(0.7))
    assert (job.search_record.stop, names(job)) == (Stop.TARGET_MET, ["v1", "v2"])
    said(job.outcome.message)


def test_a_target_that_the_original_meets_needs_no_variant(tmp_path, said):
    job = Job(tmp_path, target=Target(pass_="full", below=129, unit="MB")).search(takes(0.5))
    assert (job.search_record.stop, names(job)) == (Stop.TARGET_MET, [])
    said(job.outcome.message)


def test_a_target_out_of_reach_is_reported_as_not_met(tmp_path, said):
    job = Job(tmp_path, target=Target(pass_="forward", below=10, unit="us")).search(takes(0.9))
    said(job.outcome.message)


def test_it_stops_when_every_shape_is_at_the_limit(tmp_path):
    job = Job(tmp_path, MadeUpLab(share_of_limit=0.8)).search(takes(0.81, other=takes(0.9)), takes(0.81), takes(0.8))
    assert (job.search_record.stop, job.offered[0], len(names(job))) == (Stop.AT_THE_LIMIT, "v2", 2)


def test_a_kernel_at_the_limit_is_said_to_be_with_the_figures(tmp_path, said):
    job = Job(tmp_path, MadeUpLab(share_of_limit=0.99)).search(takes(0.9))
    assert (job.search_record.stop, names(job), job.outcome.next) == (Stop.AT_THE_LIMIT, [], Next.DONE)
    said(job.outcome.message)


@pytest.mark.parametrize(
    ("options", "behaviour", "wins"),
    [
        ({}, takes(0.975), True),
        ({}, takes(0.985), False),
        ({}, takes(0.96, noise=0.3), False),
        ({}, takes(0.96, memory=1.04), False),
        ({"goal": "speed"}, takes(0.96, memory=1.04), True),
        ({"goal": "memory"}, takes(0.5), False),
        ({"goal": "memory"}, {"memory": 0.97}, True),
        ({"scope": "backward"}, {"forward": 0.5}, False),
        ({"scope": "backward"}, {"backward": 0.97}, True),
    ],
)
def test_a_winner_gains_two_percent_on_its_goal_with_its_whole_interval(tmp_path, options, behaviour, wins):
    assert Job(tmp_path, **options).search(behaviour).offered == ["v1"] * wins


def test_within_noise_the_smaller_diff_wins(tmp_path):
    assert Job(tmp_path).search(takes(0.897, indent=1), takes(0.9), takes(0.896, indent=1)).offered[0] == "v2"


def test_within_noise_a_clear_gain_on_other_shapes_beats_the_smaller_diff(tmp_path):
    assert Job(tmp_path).search(takes(0.9), takes(0.9, other=takes(0.6), indent=1)).offered[0] == "v2"


def test_a_gain_outside_the_shapes_asked_for_is_pointed_out_but_does_not_win(tmp_path, said):
    job = Job(tmp_path, shape={"hidden_size": 4096}).search({"other": takes(0.5)})
    assert job.offered == []
    said(job.outcome.message)


def test_with_no_shape_asked_for_a_gain_at_other_models_wins_and_says_where(tmp_path, said):
    pull_request = Job(tmp_path).search({"other": takes(0.9)}).finalize().pull_requests[0]
    said(f"{pull_request.title}\n{pull_request.body.partition('|')[0]}")


def test_a_gain_at_the_scripts_shapes_that_other_models_pay_for_does_not_win(tmp_path):
    assert Job(tmp_path).search(takes(0.97, other=takes(1.04))).offered == []


class WithASlowHost(MadeUpLab):
    def _Measure(self, experiment):
        def slowed(reading):
            return reading.model_copy(update={"host_us": [3 * each for each in reading.host_us]})

        versions, measured = ("original", "control", "variant"), super()._Measure(experiment)
        cases = [m.model_copy(update={name: slowed(getattr(m, name)) for name in versions}) for m in measured.cases]
        return measured.model_copy(update={"cases": cases})


def test_less_host_time_wins_only_where_the_host_is_the_slower(tmp_path, said):
    assert Job(tmp_path / "gpu").search({"host": 0.7}).offered == []
    pull_request = Job(tmp_path, WithASlowHost()).search({"host": 0.7}).finalize().pull_requests[0]
    said(f"{pull_request.title}\n{pull_request.body.partition('|')[0]}")


@pytest.mark.parametrize(
    ("first", "second", "winner"),
    [
        (takes(0.8), takes(0.8, host=0.9), "v2"),
        (takes(0.8), takes(1.04, host=0.79), "v1"),
        (takes(0.8), {"host": 0.6}, "v2"),
    ],
)
def test_a_step_feels_the_larger_gain_less_any_loss_on_the_gpu(tmp_path, first, second, winner):
    assert Job(tmp_path, WithASlowHost()).search(first, second).offered[0] == winner


def test_the_workspace_holds_each_variant_with_its_notes(tmp_path):
    Job(tmp_path).search(takes(0.9), takes(0.5, wrong="smoke"))
    files = {path.name for path in tmp_path.iterdir() if path.is_file()}
    assert files == {f"gain_v{n}{end}" for n in (1, 2) for end in (".py", ".patch", "_notes.md")} | {"comparison.md"}
    assert "It helps." in (notes := (tmp_path / "gain_v2_notes.md").read_text())
    assert "Rejected. Wrong." in notes


@pytest.mark.parametrize(
    ("setting", "files"), [("none", []), ("finalists", ["original", "v2"]), ("all", ["original", "v1", "v2"])]
)
def test_a_setting_chooses_who_gets_a_run_of_ligers_script(tmp_path, setting, files):
    job = Job(tmp_path, MadeUpLab(script_runs=setting)).search(takes(0.9), takes(0.8))
    assert sorted(path.name for path in tmp_path.glob("benchmarks/*")) == [f"{name}_results.csv" for name in files]
    assert sum(isinstance(each, RunScript) for each in job.lab.asked) == len(files)


def test_a_proposers_words_stay_text(tmp_path):
    message = Job(tmp_path).search(takes(0.9, technique="@everyone | <img src=x> fixes #1")).outcome.message
    row = next(line for line in message.splitlines() if line.startswith("| v1"))
    assert "@\u200beveryone \\| &lt;img src=x&gt; fixes #\u200b1" in row


def test_a_busy_gpu_ends_the_stage_and_blames_no_variant(tmp_path):
    class Busy(MadeUpLab):
        def _Measure(self, experiment):
            raise CannotTime("Another process keeps using the GPU")

    with pytest.raises(CannotTime):
        Job(tmp_path, Busy()).search(takes(0.9))
