"""The sweep and the rewrites in a search, on real source and made-up times."""

import random
import re
from dataclasses import dataclass, field
from unittest import mock

import pytest

from fixtures.made_up import FILE, OTHER_WIDTH, Job, MadeUpLab, Unwatched, reading
from liger_perf_workflows.lab import experiments
from liger_perf_workflows.lab.machine import Ceilings
from liger_perf_workflows.lab.protocol import ExperimentFailed
from liger_perf_workflows.lab.readings import CaseTrace, Launch, Measurement, Measurements, Traces, Traffic
from liger_perf_workflows.optimize.search import PROPOSERS, search
from liger_perf_workflows.options.kernel_requests import Target
from liger_perf_workflows.proposers.launch_settings.field import Field
from liger_perf_workflows.proposers.launch_settings.proposer import LaunchSweep
from liger_perf_workflows.proposers.rewrites.catalog import in_order_of
from liger_perf_workflows.proposers.rewrites.proposer import Rewriter
from liger_perf_workflows.request import Pass
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.search.records import SearchRecord, Stop
from liger_perf_workflows.workflow import StageContext
from tests.workflows.proposers.rewrites.checkouts import changed, read
from tests.workflows.stopping import Stopped, StopsAt

TILED = "tl.program_id(1)"
HINTED = "evict_first"
ACTIVATION = changed(
    read("activation"),
    *("damp(value) + tl.exp(1 - value)", "value * tl.load(gains + lanes, mask=inside)"),
    *("(src, dst,", "(src, gains, dst,", "(x, y, x.stride", "(x, torch.ones(width), y, x.stride"),
)
IN_TILES = changed(
    ACTIVATION,
    *("[(rows,)]", "[(rows, triton.cdiv(width, lanes))]"),
    *("tl.arange(0, LANES)", f"{TILED} * LANES + tl.arange(0, LANES)"),
)


@dataclass
class ModelLab(MadeUpLab):
    """Forward takes `time(source, settings)` of the original's time, and memory is `memory(source)` of its peak."""

    source: str = ACTIVATION
    time: object = lambda source, settings: 1
    memory: object = lambda source: 1
    wrong: str = "no such text"
    crashes: str = "no such text"
    sweeps: list = field(default_factory=list)

    def read(self, path):
        # The op's name is that of the recorded calls.
        return self.source.replace("class Distance(", "class GainFunction(").replace("Distance.", "GainFunction.")

    def restyle(self, patch):
        return patch

    def _source(self, experiment):
        source = experiment.patch.sources[FILE] if experiment.patch else self.source
        if self.crashes in source:
            raise ExperimentFailed("The process was killed by SIGSEGV")
        return source

    def _reading(self, source, case, condition):
        """The settings are those that the source assigns under that condition."""
        self.width = case.width
        block = re.search(rf"if {condition}.*:\n((?: {{8}}.*\n)+)", source)
        settings = {name: int(value) for name, value in re.findall(r"(\w+) = (\d+)", block[1] if block else "")}
        line, name = next(
            (n, m[1]) for n, text in enumerate(source.split("\n"), 1) if (m := re.match(r" +(\w+)\[", text))
        )
        launch = Launch(
            **{"name": name, "in_pass": Pass.FORWARD, "path": FILE, "line": line, "grid": (case.rows,)},
            **{"num_warps": 4, "num_stages": 3, "registers": 128, "occupancy": 0.25, "possible_occupancy": 0.25},
            spill_bytes=0,
            constants={"LANES": case.width},
            integers={"rows": case.rows, "width": case.width},
            tensors=["x"],
        )
        made = reading(forward=self.time(source, settings), memory=self.memory(source), rng=self.rng)
        return made.model_copy(update={"launches": [launch]})

    def _Trace(self, experiment):
        work = dict.fromkeys((Pass.FORWARD, Pass.BACKWARD), Traffic(bytes_moved=10**7, operations=0))
        source = self._source(experiment)
        traces = [
            CaseTrace(case=each, reading=self._reading(source, each, "never"), work=work) for each in experiment.cases
        ]
        return Traces(cases=traces, ceilings=Ceilings(bytes_per_us=1e6, operations_per_us=1e9))

    def _Sweep(self, experiment):
        self.sweeps.append(experiment)
        source, trial = self._source(experiment), experiments.TRIAL_VARIABLE
        plans = [
            {n: self._reading(source, plan.case, rf"{trial} == {n}\b") for n in plan.trials}
            for plan in experiment.plans
        ]
        return experiments.SweepReadings(plans=plans)

    def _Measure(self, experiment):
        def measure(case):
            versions = (self.source, self.source, self._source(experiment))
            original, control, variant = (self._reading(each, case, "infer_device_arch") for each in versions)
            return Measurement(case=case, original=original, control=control, variant=variant)

        return Measurements(cases=[measure(each) for each in experiment.cases])

    def _Verify(self, experiment):
        faults = ["it is made up to be wrong"] * (self.wrong in "".join(experiment.patch.sources.values()))
        checks = [
            experiments.CaseCheck(case=each, faults=faults, reached=list(experiment.places))
            for each in experiment.cases
        ]
        return experiments.Evidence(cases=checks)


def searched(folder, lab, proposers=PROPOSERS, **options):
    job = Job(folder, lab, **options)
    search(StageContext(job.request, job.workspace, lab, Unwatched()), proposers)
    return job.workspace.load("comparison", SearchRecord)


def leader(search_record):
    return next(each for each in search_record.variants if each.name == search_record.leader)


def tiles_and_hints_pay(source, settings):
    """Warps help the whole row a little, and tiles of 1024 help it much more."""
    launch = 0.5 if settings.get("lanes") == 1024 else 0.9 if settings.get("num_warps") == 16 else 1
    return launch * (0.9 if HINTED in source else 1)


def test_rewrites_that_pay_are_swept_anew_and_replace_the_old_settings(tmp_path):
    search_record = searched(tmp_path, ModelLab(time=tiles_and_hints_pay))
    first, best = search_record.variants[0], leader(search_record)
    assert first.technique.startswith("16 warps in forward")
    assert best.technique.startswith("column tiles in forward; cache hints in forward; blocks of 1024 in forward")
    assert "num_warps" not in best.patch.diff
    assert (tmp_path / f"sweep_{best.name}.csv").is_file()
    assert (first.verification, best.verification.verdict) == (None, "right")


@dataclass
class WrongUnderStress(ModelLab):
    """A smoke test has too few cases to show it."""

    wrong_under_stress: str = "no such text"

    def _Verify(self, experiment):
        self.wrong = self.wrong_under_stress if len(experiment.cases) > 4 else "no such text"
        return super()._Verify(experiment)


@pytest.mark.parametrize("options", [{}, {"max_variants": 1}, {"target": Target(pass_="forward", below=95, unit="us")}])
@pytest.mark.parametrize("wrong", ["no such text", "num_warps = 16"])
def test_a_sweep_that_nothing_replaces_wins_only_once_it_is_verified(tmp_path, options, wrong):
    def time(source, settings):
        return {16: 0.5, 8: 0.7}.get(settings.get("num_warps"), 1)

    search_record = searched(tmp_path, WrongUnderStress(time=time, wrong_under_stress=wrong), **options)
    first = search_record.variants[0]
    assert first.verification.verdict == ("wrong" if wrong in first.patch.diff else "right")
    if first.rejection and "max_variants" in options:
        assert (search_record.leader, search_record.stop) == (None, Stop.BUDGET)
    else:
        assert leader(search_record).verification.verdict == "right"
        assert leader(search_record).technique.startswith("8 warps" if first.rejection else "16 warps")


@pytest.mark.parametrize(("swept", "stops_at"), [(0.5, None), (0.5, "Verifying v1"), (0.104, None)])
def test_a_rewrite_that_lost_to_a_wrong_sweep_takes_the_lead(tmp_path, swept, stops_at):
    """The last is so near the limit that no rewrite is tried beside it."""

    def time(source, settings):
        if HINTED in source:
            return 0.8
        # The rewrites' own sweeps don't see the gain.
        return swept if settings.get("num_warps") == 16 and len(lab.sweeps[-1].plans) > 1 else 1

    lab = WrongUnderStress(time=time, wrong_under_stress="num_warps = 16")
    if stops_at:
        job = Job(tmp_path, lab)
        with pytest.raises(Stopped):
            search(StageContext(job.request, job.workspace, lab, StopsAt(stops_at)))
    search_record = searched(tmp_path, lab)
    assert search_record.variants[0].rejection.startswith("Wrong")
    assert (leader(search_record).technique, leader(search_record).verification.verdict) == (
        "cache hints in forward",
        "right",
    )


@pytest.mark.parametrize("step", ["Looking for variants: source rewrites", "Verifying v1"])
def test_a_sweep_that_was_waiting_for_its_verification_gets_it_on_resuming(tmp_path, step):
    lab = ModelLab(time=lambda _, settings: 0.5 if settings.get("num_warps") == 16 else 1)
    job = Job(tmp_path, lab)
    with pytest.raises(Stopped):
        search(StageContext(job.request, job.workspace, lab, StopsAt(step)))
    assert "has yet to be verified" in (tmp_path / "gain_v1_notes.md").read_text()
    best = leader(searched(tmp_path, lab))
    assert (best.name, best.verification.verdict) == ("v1", "right")


def test_a_sweep_that_the_rewrites_replace_after_a_resume_is_never_verified(tmp_path):
    job = Job(tmp_path, lab := ModelLab(time=tiles_and_hints_pay))
    with pytest.raises(Stopped):
        search(StageContext(job.request, job.workspace, lab, StopsAt("Looking for variants: source rewrites")))
    search_record = searched(tmp_path, lab)
    assert (search_record.variants[0].verification, leader(search_record).verification.verdict) == (None, "right")


def test_a_rewrite_that_gains_nothing_takes_no_place_in_the_budget(tmp_path):
    search_record = searched(tmp_path, ModelLab(), [Rewriter()])
    assert search_record.variants == []
    assert any("column tiles in forward (+0%)" in note.replace("-0%", "+0%") for note in search_record.notes)


def test_a_rewrite_that_the_final_settings_do_not_use_is_left_out(tmp_path):
    def time(source, settings):
        is_screening = not lab.sweeps or len(lab.sweeps[-1].plans) == 1
        return tiles_and_hints_pay(source, settings if is_screening else {})

    lab = ModelLab(time=time)
    (variant,) = searched(tmp_path, lab, [Rewriter()]).variants
    assert variant.technique == "cache hints in forward"


@pytest.mark.parametrize(("fault", "rejections"), [("wrong", 2), ("crashes", 0)])
def test_one_bad_rewrite_does_not_sink_the_others(tmp_path, fault, rejections):
    search_record = searched(tmp_path, ModelLab(time=tiles_and_hints_pay, **{fault: TILED}), [Rewriter()])
    assert sum(bool(each.rejection) for each in search_record.variants) == rejections
    assert HINTED in leader(search_record).patch.diff
    assert TILED not in leader(search_record).patch.diff


@pytest.mark.parametrize("another_pays", [True, False])
def test_a_needless_fill_goes_only_along_with_a_rewrite_that_pays(tmp_path, another_pays):
    filled = ACTIVATION.replace("torch.empty_like(x)", "torch.zeros(rows, width)").replace("x.stride", "y.stride")
    lab = ModelLab(source=filled, time=lambda source, _: 1 - 0.1 * (another_pays and HINTED in source))
    techniques = [each.technique for each in searched(tmp_path, lab, [Rewriter()]).variants]
    assert [sorted(each.split("; ")) for each in techniques] == (
        [["cache hints in forward", "no zero fill in forward"]] if another_pays else []
    )


@pytest.mark.parametrize(("slowed", "mended"), [(1.12, True), (1, False)])
def test_a_small_gain_at_a_rare_shape_is_taken_where_a_rewrite_has_slowed_it(tmp_path, slowed, mended):
    def time(source, settings):
        if HINTED not in source:
            return 1
        return 0.8 if lab.width != OTHER_WIDTH else slowed * (0.9 if settings.get("num_warps") == 8 else 1)

    lab = ModelLab(time=time)
    with mock.patch.object(Field, "of", lambda record: Field(record.shapes.every, [1 / 3] * 3 + [0.02], (3, 7, 15))):
        first = searched(tmp_path, lab, [Rewriter()]).variants[0]
    assert ("8 warps in forward at widths 4097–8192" in first.technique) == mended


@pytest.mark.parametrize(("host_us", "block"), [(150, 1024), (300, 2048)])
def test_a_setting_adds_a_launch_only_where_the_host_has_time(tmp_path, host_us, block):
    class Lab(ModelLab):
        def _reading(self, source, case, condition):
            made = super()._reading(source, case, condition)
            launches = made.launches * (2 if made.cost(Pass.FORWARD) < 55 else 1)
            return made.model_copy(update={"launches": launches, "host_us": [host_us] * 24})

    lab = Lab(source=IN_TILES, time=lambda _, settings: {1024: 0.5, 2048: 0.7}.get(settings.get("lanes"), 1))
    search_record = searched(tmp_path, lab, [LaunchSweep()], max_variants=1)
    assert leader(search_record).technique.startswith(f"blocks of {block} in forward")


@pytest.mark.parametrize(("wrong", "clauses"), [("no such text", [2]), ("num_warps = 8", [2, 1])])
def test_the_sweep_offers_its_clauses_one_by_one_only_if_they_fail_together(tmp_path, wrong, clauses):
    def time(source, settings):
        return 0.7 if settings.get("num_warps") == (8 if lab.width == OTHER_WIDTH else 16) else 1

    lab = ModelLab(time=time, wrong=wrong)
    search_record = searched(tmp_path, lab, [LaunchSweep()])
    assert [each.technique.count("warps") for each in search_record.variants[:2]] == clauses
    assert any("16 warps" in each.technique and not each.rejection for each in search_record.variants)


def test_the_scope_keeps_rewrites_out_of_the_other_pass(tmp_path):
    lab = ModelLab(time=tiles_and_hints_pay)
    assert searched(tmp_path, lab, [Rewriter()], scope="backward").variants == lab.sweeps == []


def test_the_goals_choose_different_rewrites(tmp_path):
    def chosen(goal):
        lab = ModelLab(
            source=read("loss").replace("distance", "_distance"),
            time=lambda source, _: 1 - 0.2 * ("SUM_ROWS" in source) - 0.2 * ("empty_like" in source),
            memory=lambda source: 0.75 if "SUM_ROWS" in source else 1,
        )
        diff = leader(searched(tmp_path / goal, lab, [Rewriter()], goal=goal)).patch.diff
        return {each for each in ("SUM_ROWS", "empty_like") if each in diff}

    assert chosen("speed") == {"SUM_ROWS", "empty_like"}
    assert chosen("memory") == {"SUM_ROWS"}
    assert chosen("balanced") == {"SUM_ROWS", "empty_like"}


@pytest.mark.parametrize(("slowed", "is_swept"), [(1.3, True), (1, False)])
def test_a_saving_of_memory_gets_new_settings_only_if_it_costs_time(tmp_path, slowed, is_swept):
    def time(source, settings):
        return (slowed if "SUM_ROWS" in source else 1) * (0.7 if settings.get("num_warps") == 16 else 1)

    source = read("loss").replace("distance", "_distance")
    lab = ModelLab(source=source, time=time, memory=lambda source: 0.75 if "SUM_ROWS" in source else 1)
    (variant,) = searched(tmp_path, lab, [Rewriter()], goal="memory").variants
    assert (variant.rejection, variant.has_led) == ("", True)
    assert ("16 warps in forward" in variant.technique, bool(lab.sweeps)) == (is_swept, is_swept)


def test_a_rewrite_that_needs_a_newer_triton_than_the_checkout_declares_costs_no_variant(tmp_path):
    class Declaring(ModelLab):
        def files(self, pattern):
            return [pattern] if pattern == "setup.py" else super().files(pattern)

        def read(self, path):
            return 'NEEDS = ["triton>=2.3.1"]' if path == "setup.py" else super().read(path)

    lab = Declaring(source=read("norm"), time=lambda source, _: 0.9 if HINTED in source else 1)
    (variant,) = (search_record := searched(tmp_path, lab, [Rewriter()])).variants
    assert not variant.rejection and "tl.range" not in variant.patch.diff
    assert any("it uses `range` of triton 3.0, but the checkout declares" in note for note in search_record.notes)


def test_the_profile_orders_the_rules():
    assert Cause.FEW_PROGRAMS in in_order_of([Cause.FEW_PROGRAMS, Cause.SPILLS])[0].answers
    assert Cause.SPILLS in in_order_of([Cause.SPILLS, Cause.FEW_PROGRAMS])[0].answers


def test_the_sweep_halves_its_field_and_trusts_only_the_last_heat(tmp_path):
    def time(source, settings):
        is_lucky = settings == {"lanes": 512} and len(lab.sweeps) == 1
        return 0.3 if is_lucky else 0.7 if settings == {"lanes": 2048} else 0.99

    lab = ModelLab(source=IN_TILES, time=time, rng=random.Random(1))
    search_record = searched(tmp_path, lab, [LaunchSweep()], max_variants=1)
    assert leader(search_record).technique.startswith("blocks of 2048 in forward")
    first, second, last = (len({n for plan in each.plans for n in plan.trials}) for each in lab.sweeps)
    assert first > 1.5 * second and second > last
    assert [each.rounds for each in lab.sweeps] == sorted({each.rounds for each in lab.sweeps})
    assert all(each.skip_spills for each in lab.sweeps)
