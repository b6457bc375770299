import torch
import triton
import triton.language as tl

from liger_perf_runners.child.ops.launches import precompile
from liger_perf_runners.child.toolchain.compiler import Compiler
from liger_perf_runners.lab.simulated_gpus import simulated_gpu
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


def test_each_of_an_autotuners_configurations_is_compiled_ahead_and_none_is_chosen(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    compiler, x = Compiler(simulated_gpu(GpuFamily.HOPPER)), torch.empty(1)
    configs = [triton.Config({"BLOCK": size}) for size in (32, 64)]
    tuned = triton.autotune(configs, key=[])(fill)
    precompile(compiler, [lambda: tuned[(1,)](x)])
    assert all(compiler.is_cached(compiler.specialize(fill, [x], each.all_kwargs())[0]) for each in configs)
    assert (tuned.cache, tuned.configs) == ({}, configs)
