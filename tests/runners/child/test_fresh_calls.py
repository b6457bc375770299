from types import SimpleNamespace

import pytest
import torch

from liger_perf_runners.child.ops.calls import Inputs
from liger_perf_runners.child.timing.fresh_calls import FreshCalls
from liger_perf_workflows.cases.case import Case, TensorSpec

ROWS, WIDTH = 8192, 64


def version_that_gives(output):
    return SimpleNamespace(activate=lambda: None, stand_in=lambda case: lambda x: output.clone())


def agrees(got, wanted):
    case = Case(op="Op", args=(TensorSpec(shape=(2, 4), dtype="float32"),), origin="")
    original = version_that_gives(wanted)
    calls = FreshCalls(Inputs(case, "cpu", original), version_that_gives(got))
    call = calls()
    for each_pass in (call.forward, call.backward):
        each_pass()
        call.after_timed_pass()
    return calls.agree_with(original)


@pytest.fixture
def with_one_large_row():
    """As a weight's gradient is where few classes occur."""
    tensor = 1e-7 * torch.randn(ROWS, WIDTH, generator=torch.Generator().manual_seed(0))
    tensor[0] *= 1e5
    return tensor


def test_an_element_that_is_all_cancellation_is_not_taken_for_work_left_undone(with_one_large_row):
    got, wanted = with_one_large_row.clone(), with_one_large_row
    got[0, 0], wanted[0, 0] = 1e-4, 2e-4
    assert agrees(got, wanted)


@pytest.mark.parametrize("undone", [slice(0, 1), slice(None)])
def test_work_left_undone_is_seen(with_one_large_row, undone):
    got = with_one_large_row.clone()
    got[undone] = 0
    assert not agrees(got, with_one_large_row)


@pytest.mark.parametrize("shape", [(), (3,), (5, 7)])
def test_a_small_result_is_compared_too(shape):
    assert agrees(torch.ones(shape), torch.ones(shape))
    assert not agrees(torch.zeros(shape), torch.ones(shape))
