from types import SimpleNamespace

import pytest

from liger_perf_workflows.casebook import record_casebook
from liger_perf_workflows.cases import Case, RecordedCalls, ScriptCases, TensorSpec
from liger_perf_workflows.experiments import RecordScript


def casebook_of(script, tests):
    lab = SimpleNamespace(run=lambda each: script if isinstance(each, RecordScript) else RecordedCalls(cases=tests))
    return record_casebook(lab, "gain")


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


def test_a_flag_that_no_call_varies_is_tried_at_its_other_value():
    def flagged(*flags):
        return Case(op="Op", args=(TensorSpec(shape=(4, 8), dtype="float32"), *flags), origin="test_it")

    script, tests = (
        ScriptCases(own=[flagged(True, True, False)]),
        [flagged(each, False, False) for each in (True, False)],
    )
    *recorded, added = casebook_of(script, tests).tests
    assert (len(recorded), added.args[3], added.origin) == (2, True, "test_it, with argument 4 set to True")
