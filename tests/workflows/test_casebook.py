from types import SimpleNamespace

import pytest

from liger_perf_workflows.casebook import record_casebook
from liger_perf_workflows.cases import Case, RecordedCalls, ScriptCases, TensorSpec
from liger_perf_workflows.experiments import RecordScript


def call(rows, unrepeated):
    indices = TensorSpec(shape=(rows, 8), dtype="int64", quantiles=(0, 999), unrepeated=unrepeated)
    return Case(op="Op", args=(TensorSpec(shape=(rows, 64), dtype="float32"), indices), origin="somewhere")


@pytest.mark.parametrize(
    ("in_tests", "expected"), [([True, True, False], True), ([True, False], False), ([], False)], ids=str
)
def test_a_scripts_random_indices_stop_repeating_where_most_tests_never_repeat_theirs(in_tests, expected):
    script = ScriptCases(own=[call(512, False)], by_model={"model": [call(1024, False)]})
    tests = RecordedCalls(cases=[call(rows, each) for rows, each in enumerate(in_tests, 2)])
    lab = SimpleNamespace(run=lambda experiment: script if isinstance(experiment, RecordScript) else tests)
    casebook = record_casebook(lab, "gain")
    assert [case.args[1].unrepeated for case in casebook.every] == [expected, expected, *in_tests]
