"""Reading what the profiler and Nsight Compute report needs no GPU."""

from liger_perf_runners.worker.nsight import parse_report
from liger_perf_runners.worker.timer import split_at_markers, was_interrupted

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
