import torch
import triton.testing
from liger_kernel.ops.energy import EnergyFunction
from liger_kernel.utils import infer_device
from utils import run_benchmarks


def bench(point):
    shapes = [(point.x, 1024), (16384, 1024)]
    x, weight = (torch.randn(each, device=infer_device(), requires_grad=True) for each in shapes)
    return triton.testing.do_bench(lambda: EnergyFunction.apply(x, weight))


if __name__ == "__main__":
    run_benchmarks(
        bench_test_fn=bench,
        metric_name="speed",
        x_name="T",
        x_label="sequence length",
        x_values=[256, 512],
        kernel_providers=["liger"],
        extra_benchmark_configs=[{}],
    )
