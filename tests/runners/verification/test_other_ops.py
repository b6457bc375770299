"""Ops and test files of other kinds than the toy's, each made by editing a copy of it."""

from contextlib import contextmanager

import pytest

from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.cases.case import HALF_PRECISION
from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.verification import Rightness, verify
from liger_perf_workflows.request import Device
from tests.runners.edits import edit, shapes_of, verdict_on

KERNEL, TESTS = "src/liger_kernel/ops/gain.py", "test/transformers/test_gain.py"


@pytest.fixture
def lab_with(toy, cache):
    @contextmanager
    def opened(*changes):
        for path, old, new in changes:
            source = (toy / path).read_text()
            assert old in source
            (toy / path).write_text(source.replace(old, new))
        with open_lab(toy, "test", Device.CPU) as lab:
            yield lab

    return opened


def small_cases(lab, *rows):
    return [shapes_of(lab).regime[0].resized(rows=each).converted(HALF_PRECISION, "float32") for each in rows]


def test_a_test_file_that_cannot_be_imported_is_named_in_the_verdict(lab_with):
    with lab_with((TESTS, "import pytest", "from torch import dropped_since")) as lab:
        untested = verdict_on(lab, edit(lab, "upstream * weight", "upstream")).untested
    assert untested.startswith(f"`{TESTS}` can't be imported (ImportError: cannot import name 'dropped_since'")


def test_every_flag_is_recorded_however_slow_the_tests_are(lab_with):
    slowly = (
        '@pytest.mark.parametrize("mode", list("abcdef"))\n'
        "def test_matches_pytorch(rows, width, dtype, mode):\n"
        "    time.monotonic = time.time = lambda now=time.monotonic() + 400: now\n"
    )
    with lab_with(
        (KERNEL, "forward(ctx, x, w)", "forward(ctx, x, w, mode=None)"),
        (TESTS, "import pytest", "import time\nimport pytest"),
        (TESTS, "def test_matches_pytorch(rows, width, dtype):\n", slowly),
        (TESTS, "apply(x, w)", "apply(x, w, mode)"),
    ) as lab:
        assert {case.args[2] for case in record_casebook(lab, "gain").tests} == set("abcdef")


SECOND_OP = """
class DoubleFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + x

    @staticmethod
    def backward(ctx, dy):
        return dy * 2


class GainFunction"""
ITS_TEST = """
import torch
from liger_kernel.ops.gain import DoubleFunction

def test_it():
    DoubleFunction.apply(torch.randn(4, 8, requires_grad=True))
"""


@pytest.mark.parametrize(
    ("test", "verdict"), [(ITS_TEST, Rightness.WRONG), ("", Rightness.UNKNOWN)], ids=["", "untested"]
)
def test_a_second_op_of_the_file_is_judged_wherever_its_tests_live(lab_with, toy, test, verdict):
    (toy / "test/test_elsewhere.py").write_text(test)
    with lab_with((KERNEL, "\nclass GainFunction", SECOND_OP)) as lab:
        assert verdict_on(lab, edit(lab, "dy * 2", "dy * 3")).verdict is verdict


def test_keyword_arguments_are_recorded_in_their_places(lab_with):
    keep = "        return y\n\n    @staticmethod\n    def setup_context(ctx, inputs, output):\n        pass\n"
    with lab_with(
        (KERNEL, "forward(ctx, x, w)", "forward(x, w, first=1, second=2)"),
        (KERNEL, "        ctx.save_for_backward(x, w)\n        return y\n", keep),
        (TESTS, "apply(x, w)", "apply(x, second=3, w=w)"),
    ) as lab:
        assert {case.args[2:] for case in record_casebook(lab, "gain").tests} == {(1, 3)}


def test_each_of_an_autotuners_configurations_is_verified(lab_with):
    configs = "triton.Config({'BLOCK_SIZE': 512}), triton.Config({'BLOCK_SIZE': 256})"
    with lab_with(
        (KERNEL, "@triton.jit\ndef _gain_f", f"@triton.autotune([{configs}], key=[])\n@triton.jit\ndef _gain_f"),
        (KERNEL, ", BLOCK_SIZE=BLOCK_SIZE)", ")"),
    ) as lab:
        verification = verify(lab, "gain", edit(lab, "256", "300"), small_cases(lab, 1, 2, 3, 4, 5))
    assert (verification.verdict, "must be a power of 2" in verification.reason) == (Rightness.WRONG, True)


def test_a_variant_may_write_what_the_original_leaves_unwritten(lab_with):
    with lab_with((KERNEL, "_gain_forward[(n_rows,)]", "_gain_forward[(n_rows - 1,)]")) as lab:
        edits = [edit(lab, "y = torch.empty_like", "y = torch.zeros_like"), edit(lab, "n_rows - 1", "n_rows - 2")]
        filled, shorter = (verify(lab, "gain", each, small_cases(lab, 3)) for each in edits)
    assert filled.verdict is Rightness.RIGHT
    assert shorter.reason.endswith("other than the original's (2,048 against 1,024, of 3,072).")


def test_only_what_may_be_a_switch_is_tried_as_one(lab_with):
    with lab_with((KERNEL, "forward(ctx, x, w)", "forward(ctx, x, w, block: int = None, fast=None)")) as lab:
        assert {case.args[2:] for case in record_casebook(lab, "gain").tests} == {(None, None), (None, True)}


def test_an_op_may_return_no_gradient_for_an_argument_that_its_callers_leave_out(lab_with):
    with lab_with((KERNEL, "forward(ctx, x, w)", "forward(ctx, x, w, block=None)")) as lab:
        found = verify(lab, "gain", edit(lab, "num_warps = 4", "num_warps = 8"), small_cases(lab, 3))
    assert (found.verdict, found.original_failures) == (Rightness.RIGHT, [])


def test_an_error_that_a_wide_row_shares_is_not_judged_by_one_lucky_draw(lab_with):
    scaled = "return y * (x[:, :64] * 2).cumsum(1)[:, -1:].exp()"
    with lab_with((KERNEL, "return y", scaled), (KERNEL, "min(512,", "min(2**17,")) as lab:
        cases = [each.resized(width=2**16 + more) for each in small_cases(lab, 1) for more in range(1, 41)]
        in_another_order = edit(lab, ".cumsum(1)[:, -1:]", ".sum(1, keepdim=True)")
        verdicts = [verify(lab, "gain", each, cases) for each in (in_another_order, edit(lab, "* 2)", "* 2.0001)"))]
    assert [each.verdict for each in verdicts] == [Rightness.RIGHT, Rightness.WRONG], verdicts[0].reason
