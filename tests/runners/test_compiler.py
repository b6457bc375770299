import torch
import triton
import triton.language as tl

from liger_perf_runners.simulated_gpus import simulated_gpu
from liger_perf_runners.worker.compiler import Compiler
from liger_perf_workflows.request import GpuFamily


@triton.jit
def fill(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 1)


def test_what_triton_has_compiled_is_known_to_be_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    compiler = Compiler(simulated_gpu(GpuFamily.HOPPER))
    small, large = (compiler.specialize(fill, [torch.empty(1)], {"BLOCK": size})[0] for size in (32, 64))
    compiler.resources(small)
    assert (compiler.is_cached(small), compiler.is_cached(large)) == (True, False)
