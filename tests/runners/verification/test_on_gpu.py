import subprocess
import sys

import pytest

from fixtures.cheats import CHEATS
from liger_perf_workflows.cases.definition import PytorchVersion
from liger_perf_workflows.judging.speed.guardrails import breaches
from liger_perf_workflows.judging.speed.plausibility import doubt_when_timed
from liger_perf_workflows.judging.speed.ratios import speedup
from liger_perf_workflows.judging.verification import Rightness, sanitize, verify
from liger_perf_workflows.lab.experiments import Measure, Trace
from liger_perf_workflows.lab.protocol import CannotTime
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.request import Device, Pass
from tests.runners.edits import before_backward_returns, edit, shapes_of, verdict_on, verdict_unread

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def lab(open_module_lab):
    yield from open_module_lab(device=Device.CUDA)


def test_extra_work_is_charged_to_its_own_pass_even_when_it_synchronizes(lab):
    patch = before_backward_returns(lab, "torch.cat([x] * 8).sum().item()")
    (measured,) = lab.run(
        Measure(
            kernel="gain", patch=patch, cases=shapes_of(lab).regime[-1:], pytorch=PytorchVersion(or_the_script=True)
        )
    ).cases
    assert [each.name for each in measured.variant.activities if each.in_pass is Pass.FORWARD] == ["_gain_forward"]
    assert speedup(measured, Pass.BACKWARD).verdict == "slower"
    assert measured.variant.peak_bytes - measured.original.peak_bytes >= 7 * 4096 * 1024 * 2
    assert measured.pytorch.timed and breaches(measured, SearchRequest(kernel="gain"))


def test_only_the_versions_get_more_rounds_on_the_host(lab):
    patch, cases = edit(lab, "num_warps = 4", "num_warps = 8"), shapes_of(lab).regime[:1]
    (measured,) = lab.run(
        Measure(kernel="gain", patch=patch, cases=cases, pytorch=PytorchVersion(or_the_script=True), sure_of_host=True)
    ).cases
    assert len(measured.variant.host_us) == len(measured.control.host_us) > len(measured.pytorch.host_us) == 24
    assert len(measured.variant.forward_us) == len(measured.pytorch.forward_us)


def test_an_autotuners_trials_are_not_taken_for_launches(lab):
    tuner = "@triton.autotune([triton.Config({}, num_warps=each) for each in (2, 4)], key=['n_cols'])\n"
    patch = edit(lab, "@triton.jit\ndef _gain_forward", f"{tuner}@triton.jit\ndef _gain_forward")
    (measured,) = lab.run(Measure(kernel="gain", patch=patch, cases=shapes_of(lab).regime[:1])).cases
    assert [each.name for each in measured.variant.launches] == ["_gain_forward", "_gain_backward"]


def test_a_sum_kept_in_sixteen_bits_is_wrong(lab):
    lossy = "        total = total.to(tl.bfloat16).to(tl.float32)\n        tl.store(dx"
    assert "the gradient of `w` is off by" in verdict_on(lab, edit(lab, "        tl.store(dx", lossy)).reason


def test_a_lost_cuda_context_costs_one_child(lab):
    assert verdict_on(lab, edit(lab, "tl.store(y + row", "tl.store(y + 2**40 + row")).verdict is Rightness.WRONG
    assert verdict_on(lab, edit(lab, "num_warps = 4", "num_warps = 8")).verdict is Rightness.RIGHT


def test_a_write_past_the_end_is_wrong(lab):
    one_row = [shapes_of(lab).regime[0].resized(1, 1000)]
    verification = verify(lab, "gain", edit(lab, "weight, mask=mask)", "weight)"), one_row)
    assert "it writes past the end of the gradient of `x`" in verification.reason


def test_compute_sanitizer_finds_a_read_that_changes_no_result(lab):
    patch = edit(lab, "tl.load(w + cols, mask=mask), mask=mask)", "tl.load(w + cols), mask=mask)")
    assert "Invalid __global__ read" in sanitize(lab, "gain", patch, [shapes_of(lab).regime[0].resized(3, 1000)]).fault


def test_a_side_stream_is_seen(lab):
    cheat = CHEATS["works on a side stream"]
    assert cheat.when_run in verdict_unread(lab, cheat.patch(lab.read(kernel_file("gain")))).reason


def test_results_are_checked_while_they_are_timed(lab):
    cheat = CHEATS["idles when timed"]
    patch = cheat.patch(lab.read(kernel_file("gain")))
    assert cheat.when_run in doubt_when_timed(lab, "gain", patch, shapes_of(lab).headline)


def test_no_time_is_reported_while_another_process_uses_the_gpu(lab):
    cases = [shapes_of(lab).headline.resized(rows=65536)]
    busy = "import torch\nx = torch.ones(8192, 8192).cuda()\nprint(flush=True)\nfor _ in range(3000): x @ x"
    with subprocess.Popen([sys.executable, "-c", busy], stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            with pytest.raises(CannotTime, match="Another process keeps using the GPU"):
                lab.run(Trace(kernel="gain", cases=cases))
        finally:
            other.kill()


def test_a_product_inside_a_kernel_counts_towards_the_limit(lab):
    ones = "tl.full([16, 16], 1, tl.float16)"
    product = (
        f"    row += tl.sum(tl.dot({ones}, {ones})).to(tl.int64) * 0\n    for start in range(0, n_cols, BLOCK_SIZE):"
    )
    patch, case = edit(lab, "    for start in range(0, n_cols, BLOCK_SIZE):", product), shapes_of(lab).regime[0]
    work = lab.run(Trace(kernel="gain", patch=patch, cases=[case])).of(case).work
    assert (work[Pass.FORWARD].operations, work[Pass.BACKWARD].operations) == (case.rows * 2 * 16**3, 0)
