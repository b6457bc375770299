import torch
import triton.testing
from utils import run_benchmarks

from liger_kernel.ops.gain import GainFunction
from liger_kernel.utils import infer_device


def bench(point):
    width, dtype = point.extra_benchmark_config["hidden_size"], point.extra_benchmark_config["dtype"]
    x = torch.randn(point.x, width, dtype=dtype, device=infer_device(), requires_grad=True)
    w = torch.ones(width, dtype=dtype, device=infer_device(), requires_grad=True)
    op = GainFunction.apply if point.kernel_provider == "liger" else torch.mul
    return triton.testing.do_bench(lambda: op(x, w))


if __name__ == "__main__":
    run_benchmarks(
        bench_test_fn=bench,
        metric_name="speed",
        x_name="T",
        x_label="sequence length",
        x_values=[512, 4096],
        kernel_providers=["torch", "liger"],
        extra_benchmark_configs=[{"hidden_size": 1024, "dtype": torch.bfloat16}],
    )
