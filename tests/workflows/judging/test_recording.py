from itertools import combinations
from types import SimpleNamespace

import pytest

from fixtures.made_up import MadeUpLab
from liger_perf_workflows.cases.case import Case, RecordedCalls, ScriptCases, TensorSpec
from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.lab.experiments import RecordScript
from liger_perf_workflows.lab.protocol import ExperimentFailed


def casebook_of(script, tests):
    def run(experiment):
        if not isinstance(experiment, RecordScript):
            return RecordedCalls(cases=tests)
        if script is None:
            raise ExperimentFailed("The script is broken.")
        return script

    return record_casebook(SimpleNamespace(run=run, files=MadeUpLab().files, read=MadeUpLab().read), "gain")


def call(rows, unrepeated):
    indices = TensorSpec(shape=(rows, 8), dtype="int64", quantiles=(0, 999), unrepeated=unrepeated)
    return Case(op="Op", args=(TensorSpec(shape=(rows, 64), dtype="float32"), indices), origin="somewhere")


@pytest.mark.parametrize(
    ("in_tests", "expected"), [([True, True, False], True), ([True, False], False), ([], False)], ids=str
)
def test_a_scripts_random_indices_stop_repeating_where_most_tests_never_repeat_theirs(in_tests, expected):
    script = ScriptCases(own=[call(512, False)], by_model={"model": [call(1024, False)]})
    casebook = casebook_of(script, [call(rows, each) for rows, each in enumerate(in_tests, 2)])
    assert [case.args[1].unrepeated for case in casebook.every] == [expected, expected, *in_tests]


@pytest.mark.parametrize(("rows", "models"), [(512, []), (1024, ["default", "other"])])
def test_a_script_that_makes_the_same_calls_for_every_model_has_no_models(rows, models):
    script = ScriptCases(own=[call(512, False)], by_model={"default": [call(512, False)], "other": [call(rows, False)]})
    assert list(casebook_of(script, []).script.by_model) == models


def flagged(*flags):
    return Case(op="Op", args=(TensorSpec(shape=(4, 8), dtype="float32"), *flags), origin="test_it")


@pytest.mark.parametrize("script", [ScriptCases(own=[flagged(True, True, False)]), None], ids=["", "no script"])
def test_every_two_values_of_the_flags_meet_in_some_call(script):
    tests = casebook_of(script, [flagged(True, False, "mean"), flagged(False, False, "sum")]).tests
    for first, second in combinations((1, 2, 3), 2):
        assert len({(case.args[first], case.args[second]) for case in tests}) == 4
    assert tests[2].origin == "test_it, with argument 3=True"
    assert all(case.is_invented and case.source for case in tests[2:])


def test_a_call_with_a_label_past_the_last_class_is_no_case():
    def loss(largest, width):
        labels = TensorSpec(shape=(4,), dtype="int64", quantiles=(0, largest))
        return Case(op="Op", args=(TensorSpec(shape=(4, width), dtype="float32"), labels), origin="test_it")

    assert [case.width for case in casebook_of(None, [loss(60, 64), loss(90, 96), loss(250, 128)]).tests] == [64, 96]
