"""Reading what the profiler and Nsight Compute report needs no GPU."""

import pytest

from liger_perf_runners.child.experiments import sanitizer
from liger_perf_runners.child.experiments.nsight import parse_report
from liger_perf_runners.child.timing.throttling import reasons_in
from liger_perf_runners.child.timing.timer import split_at_markers, was_interrupted
from liger_perf_workflows.lab.readings import Traffic

MARK = "at::cuda::spin_kernel(long)"


def test_only_kernels_between_markers_count():
    kernels = [
        ("copy", 9),
        ("fill", 60),
        (MARK, 1),
        ("op", 5),
        ("sum", 2),
        ("op", 5),
        (MARK, 1),
        ("fill", 61),
        (MARK, 1),
        (MARK, 1),
    ]
    assert split_at_markers(kernels) == (
        [{"op": 10, "sum": 2}, {}],
        [60, 61],
    )


def test_flushes_that_waited_show_another_process():
    assert not was_interrupted([60, 62, 75, 61, 2100])
    assert was_interrupted([60, 62, 2300, 61, 2100])


def test_nsights_report_is_read_by_kernel():
    report = (
        '==PROF== Connected\n"Kernel Name","Metric Name","Metric Value"\n'
        '"_op","sm__throughput.avg.pct_of_peak_sustained_elapsed","31.5"\n'
        '"_op","gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed","n/a"\n'
    )
    assert parse_report(report, "").by_kernel == {"_op": {"compute": 31.5}}


def test_nsights_refusal_is_passed_on():
    assert "ERR_NVGPUCTRPERM" in parse_report("==ERROR== ERR_NVGPUCTRPERM - no permission\n", "").absent_because


def test_nsights_counts_are_summed_over_a_kernels_launches():
    rows = [("sm__throughput.avg.pct_of_peak_sustained_elapsed", "1"), ("dram__bytes.sum", "1,000")]
    rows += [(f"smsp__sass_thread_inst_executed_op_{each}_pred_on.sum", "10") for each in ("fadd", "ffma", "ffma")]
    report = '"Kernel Name","Metric Name","Metric Value"\n' + "".join(f'"_op","{m}","{value}"\n' for m, value in rows)
    assert parse_report(report, "").work == {"_op": Traffic(bytes_moved=1000, operations=50)}


@pytest.mark.parametrize(
    ("report", "status", "fault", "absent_because"),
    [
        ("========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n", 0, "", ""),
        ("========= Invalid __global__ read of size 8 bytes\n=========     at _op+0x70\n", 1, "Invalid", ""),
        ("========= COMPUTE-SANITIZER\n========= Device not supported\n", 0, "", "Device not supported"),
        ("========= ERROR SUMMARY: 0 errors\n", 1, "", "ImportError"),
        ("", None, "", "it took too long"),
    ],
)
def test_only_a_finished_run_of_the_sanitizer_is_clean(report, status, fault, absent_because):
    sanitized = sanitizer.parse_report(report, status, "ImportError")
    assert sanitized.fault.partition(" ")[0] == fault
    assert sanitized.absent_because == (absent_because and f"it did not finish ({absent_because})")


def test_an_idle_gpu_is_not_a_throttled_one():
    assert (reasons_in(0x1 | 0x2), reasons_in(0x4 | 0x20)) == (set(), {"power cap", "heat"})
