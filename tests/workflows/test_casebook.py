from types import SimpleNamespace

import pytest

from liger_perf_workflows.casebook import record_casebook
from liger_perf_workflows.cases import Case, RecordedCalls, ScriptCases, TensorSpec
from liger_perf_workflows.experiments import RecordScript
from liger_perf_workflows.lab import ExperimentFailed


def casebook_of(script, tests):
    def run(experiment):
        if not isinstance(experiment, RecordScript):
            return RecordedCalls(cases=tests)
        if script is None:
            raise ExperimentFailed("The script is broken.")
        return script

    return record_casebook(SimpleNamespace(run=run), "gain")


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


def flagged(*flags):
    return Case(op="Op", args=(TensorSpec(shape=(4, 8), dtype="float32"), *flags), origin="test_it")


@pytest.mark.parametrize(
    ("script", "flipped"), [(ScriptCases(own=[flagged(True, True, False)]), [4]), (None, [3, 4])], ids=["", "no script"]
)
def test_a_flag_that_no_call_varies_is_tried_at_its_other_value(script, flipped):
    added = casebook_of(script, [flagged(each, False, False) for each in (True, False)]).tests[2:]
    assert [case.origin for case in added] == [f"test_it, with argument {each} set to True" for each in flipped]
    assert all(case.args[place - 1] and case.source for case, place in zip(added, flipped, strict=True))
