import pytest

from fixtures.made_up import gate_file
from liger_perf_workflows.judging.speed.cells import Finding
from liger_perf_workflows.judging.speed.ratios import paired
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.regressions import plots
from liger_perf_workflows.regressions.check.report import regression_message, regression_title
from liger_perf_workflows.regressions.records import KernelBench, Status, Verdict
from tests.workflows.made_up_history import Branch


@pytest.fixture
def branch(tmp_path):
    return Branch(tmp_path)


@pytest.fixture
def no_plots(monkeypatch):
    """For tests of many runs: a plot takes most of a run's time."""
    monkeypatch.setattr(plots, "changes", lambda *_: b"\x89PNG")


def worse(cells):
    return {(cell.shape, cell.metric, cell.compiled) for cell in cells if cell.finding is Finding.WORSE}


def statuses(check):
    return [(each.culprit, each.status) for each in check.regressions]


def test_one_slower_shape_leads_although_the_others_are_faster(branch, said):
    head = branch.commit(backward=0.25, other={"backward": 1.8})
    result = branch.bench()
    assert worse(result.kernels[0].cells) == {("2048×8192 bfloat16", "backward", False)}
    said(branch.message)
    assert branch.untrusted == [head]


def test_a_slowdown_under_torch_compile_alone_is_named_so(branch, no_plots):
    branch.commit(compiled={"forward": 1.9}, host=1.5)
    assert worse(branch.bench().kernels[0].cells) == {("8192×4096 bfloat16", "forward", True)}
    assert "under torch.compile." in branch.message.partition("\n")[0]


def test_a_slowdown_that_a_second_measurement_does_not_show_is_none(branch, no_plots):
    branch.commit(once={"forward": 1.3})
    assert branch.bench().verdict is Verdict.FINE
    assert branch.measurements[-1].rounds > branch.measurements[0].rounds


def test_noise_raises_no_alarm_and_great_noise_gives_no_verdict(tmp_path, no_plots):
    def verdicts(noise):
        branches = [Branch(tmp_path, seed, noise) for seed in range(20)]
        return {(each.commit(note="the same code"), each.bench().verdict)[1] for each in branches}

    assert verdicts(0.02) == {Verdict.FINE}
    assert verdicts(0.3) == {Verdict.UNKNOWN}


def test_intervals_widen_with_the_number_of_cells():
    base, head = [100 + n % 5 for n in range(24)], [100 + n % 7 for n in range(24)]
    assert paired(base, head, comparisons=200).margin > 2 * paired(base, head).margin


def test_a_wrong_kernel_is_never_called_fast(branch):
    branch.commit(wrong=True, forward=0.5)
    assert branch.bench().verdict is Verdict.WRONG
    assert "faster" not in branch.message
    assert "-50" not in branch.message


def test_a_less_exact_kernel_keeps_its_gains_and_a_slowdown_comes_first(branch, no_plots, said):
    branch.commit(less_exact=True, forward=0.5)
    (kernel,) = branch.bench().kernels
    assert (kernel.verdict, len(kernel.lapses)) == (Verdict.LESS_EXACT, 1)
    said(branch.message)
    assert "faster" in branch.message
    branch.commit(less_exact=True, backward=1.9)
    assert branch.bench().verdict is Verdict.SLOWER
    said(branch.message)


def test_a_lapse_does_not_hide_that_the_judgement_is_incomplete():
    judged = KernelBench(kernel="gain", change="changed", lapses=["It wavers."], obstacles=["Too few cases ran."])
    assert judged.verdict is Verdict.UNKNOWN


def test_only_tests_that_the_base_passes_count_and_their_names_stay_text(branch, no_plots):
    branch.commits = [branch.commit(failing=["old"])]
    branch.commit(failing=["old"], note="another")
    assert branch.bench().verdict is Verdict.FINE
    branch.commit(failing=["old", "new` <img src=x> @team `"])
    assert branch.bench().verdict is Verdict.WRONG
    assert "<img" not in branch.message
    assert "@team" not in branch.message


def test_a_head_that_crashes_where_the_base_runs_is_wrong(branch):
    branch.commit(crashes=True)
    assert branch.bench().verdict is Verdict.WRONG
    assert "SIGSEGV" in branch.message


@pytest.mark.parametrize(
    "arguments, verdict",
    [("x, w, eps, scale=1", "fine"), ("x, w, eps, scale", "could not judge"), ("x, eps, w", "could not judge")],
)
def test_an_op_with_other_arguments_is_not_called_wrong(branch, no_plots, arguments, verdict):
    branch.commit(arguments)
    assert branch.bench().verdict == verdict


@pytest.mark.parametrize("tests, verdict", [({gate_file("fresh"): ""}, "fine"), ({}, "could not judge")])
def test_a_new_kernel_stands_on_its_tests(branch, tests, verdict):
    branch.commit(extra={kernel_file("fresh"): "class Fresh(Function):\n    def forward(): return 1", **tests})
    (kernel,) = branch.bench().kernels
    assert (kernel.kernel, kernel.change, kernel.verdict) == ("fresh", "new", verdict)
    assert branch.measurements == []


def test_bisection_names_every_suspect_when_the_commit_before_does_not_run(branch, said):
    branch.commit(note=1)
    suspects = [branch.commit(crashes=True), branch.commit(forward=1.2)]
    branch.commit(forward=1.2, note=2)
    assert branch.bisect().bisection.suspects == suspects
    said(branch.message)


def test_nothing_is_bisected_when_nothing_is_slower(branch):
    branch.commit(forward=0.8)
    assert branch.bisect().bisection is None


def test_a_regression_is_found_once_stays_open_and_ends_with_its_revert(branch):
    assert branch.check().verdict is Verdict.FINE
    commits = [branch.commit(note=n, backward=1.1 if n >= 10 else 1) for n in range(16)]
    first = branch.check()
    assert statuses(first) == [(commits[10], Status.NEW)]
    assert commits[10][:12] in regression_title(first.regressions[0])
    assert f"It came with `{commits[10][:12]}`" in regression_message(first.regressions[0])

    assert (branch.check().regressions, branch.asked) == ([], [])
    assert branch.message.startswith("**Skipped:**")
    branch.commit(backward=1.1, note="more work")
    assert statuses(branch.check()) == [(commits[10], Status.STANDING)]
    branch.commit(note="the revert")
    last = branch.check()
    assert (statuses(last), last.verdict, last.watch.open) == ([(commits[10], Status.RECOVERED)], Verdict.FINE, [])


def test_a_slow_drift_shows_against_the_baseline(branch, no_plots, said):
    verdicts = []
    for step in range(4):
        branch.commit(forward=1.02**step)
        verdicts.append(branch.check().verdict)
    assert verdicts == [Verdict.FINE] * 3 + [Verdict.SLOWER]
    said(branch.message)


def test_an_accepted_level_is_the_new_baseline_and_a_second_slowdown_is_new(branch, no_plots):
    branch.check()
    branch.commit(forward=1.2)
    branch.check()
    branch.watch = branch.watch.accepting("gain")
    branch.commit(forward=1.2, note="more work")
    assert branch.check().verdict is Verdict.FINE
    second = branch.commit(forward=1.4)
    assert statuses(branch.check()) == [(second, Status.NEW)]


def test_a_toolchains_slowdown_is_not_laid_on_a_commit(branch, no_plots, said):
    branch.check()
    branch.machine, branch.toolchain_factor = branch.machine.model_copy(update={"torch": "2.12"}), 1.3
    branch.commit(note="innocent")
    result = branch.check()
    assert result.regressions == []
    assert {(each.cell.metric, round(each.cell.change, 1)) for each in result.shifts} == {("forward", 0.3)}
    said(branch.message)
    assert branch.check().shifts == []


def test_times_from_another_gpu_are_not_compared(branch):
    branch.check()
    branch.machine, branch.toolchain_factor = branch.machine.model_copy(update={"gpu": "A100", "torch": "2.12"}), 2
    assert branch.check().verdict is Verdict.FINE
    assert branch.measurements


def test_a_kernel_that_could_not_be_checked_keeps_its_place(branch, no_plots):
    branch.check()
    culprit = branch.commit(forward=1.2)
    branch.commit(crashes=True)
    assert branch.check().verdict is Verdict.UNKNOWN
    branch.commit(forward=1.2, note="mended")
    assert statuses(branch.check()) == [(culprit, Status.NEW)]
