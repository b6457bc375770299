"""Liger's own kernels in the interpreter, with faults that its tests let through."""

import pytest

from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.verification import Rightness
from tests.runners.edits import edit, verdict_on


@pytest.fixture(scope="module")
def lab(liger, open_module_lab):
    yield from open_module_lab(liger)


def test_the_op_is_recorded_without_the_mlp_around_it(lab):
    script = record_casebook(lab, "geglu").script
    assert [case.label for case in script.own] == [f"{rows}×14336 bfloat16" for rows in (1024, 2048, 4096, 8192)]
    assert script.by_model["qwen2.5_7b"][0].width == 18944
    assert (script.axes["intermediate_size"], script.times_op_alone) == ("width", False)


@pytest.mark.parametrize(
    ("kernel", "old", "new", "verdict"),
    [
        ("geglu", "num_warps=num_warps", "num_warps=max(num_warps, 8)", Rightness.RIGHT),
        ("geglu", "mask = col_offsets < n_cols", "mask = col_offsets < min(n_cols, 16384)", Rightness.WRONG),
        ("rms_norm", "if in_place is True:", "if in_place is not None:", Rightness.WRONG),
        ("rms_norm", "math.ceil(n_rows / sm_count)", "min(math.ceil(n_rows / sm_count), 16)", Rightness.WRONG),
    ],
)
def test_the_verdict(lab, kernel, old, new, verdict):
    assert verdict_on(lab, edit(lab, old, new, kernel), kernel).verdict is verdict
