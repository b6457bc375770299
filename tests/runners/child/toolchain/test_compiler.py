from functools import partial

import pytest
import torch
import triton
import triton.language as tl

from liger_perf_runners.child.ops.launches import precompile
from liger_perf_runners.child.toolchain import autotuning
from liger_perf_runners.child.toolchain.compiler import Compiler
from liger_perf_runners.child.toolchain.exact_division import dividing_exactly
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.child.toolchain.unrolling import TOO_LONG, unrolling_little
from liger_perf_runners.lab.simulated_gpus import simulated_gpu
from liger_perf_workflows.request import GpuFamily


@triton.jit
def fill(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 1)


@triton.jit
def divide(x, by):
    places = x + tl.arange(0, 1024)
    tl.store(places, tl.load(places) / by / 2)


@triton.jit
def fill_in_turns(x, COUNT: tl.constexpr, STEP: tl.constexpr):
    for place in tl.static_range(0, COUNT, STEP):
        tl.store(x + place, 1)


def test_a_long_unrolled_loop_is_refused_only_where_that_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    compiler = Compiler(simulated_gpu(GpuFamily.HOPPER))

    def stores(count, step):
        launch = compiler.specialize(fill_in_turns, [torch.empty(1)], {"COUNT": count, "STEP": step})[0]
        return compiler.assembly(launch).count("st.global")

    with unrolling_little():
        assert stores(128, 2) == 64
        with pytest.raises(triton.CompilationError) as refused:
            stores(65, 1)
    assert f"unroll a loop 65 times, which {TOO_LONG}" in describe(refused.value)
    assert stores(65, 1) == 65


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


def test_an_autotuner_has_all_of_its_configurations_compiled_when_it_times_the_first(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    compiler, x, cached = Compiler(simulated_gpu(GpuFamily.HOPPER)), torch.empty(1), []
    configs = [triton.Config({"BLOCK": size}) for size in (32, 64)]

    def count_instead_of_timing(launch, quantiles):
        cached.append(sum(compiler.is_cached(compiler.specialize(fill, [x], e.all_kwargs())[0]) for e in configs))
        raise StopIteration

    tuned = triton.autotune(configs, key=[], do_bench=count_instead_of_timing)(fill)
    for name in ("_bench", "do_bench"):
        monkeypatch.setattr(type(tuned), name, vars(type(tuned))[name])
    autotuning.tune_briefly(partial(precompile, compiler))
    with pytest.raises(StopIteration):
        tuned[(1,)](x)
    assert cached == [2]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32])
def test_exact_division_is_compiled_apart_from_the_usual_one(tmp_path, monkeypatch, dtype):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    compiler = Compiler(simulated_gpu(GpuFamily.HOPPER))

    def divisions():
        code = compiler.assembly(compiler.specialize(divide, [torch.empty(1, dtype=dtype), 3], {})[0])
        return {each for each in ("div.full.f32", "div.rn.f32") if each in code}

    with dividing_exactly():
        assert divisions() == {"div.rn.f32"}
    assert divisions() == {"div.full.f32"}


@pytest.mark.gpu
def test_exact_division_gives_whole_quotients_where_the_usual_one_does_not():
    def quotients():
        divide[(1,)](x := torch.arange(1024.0, device="cuda") * 14, 7)
        return x.tolist()

    assert quotients() != list(range(1024))
    with dividing_exactly():
        assert quotients() == list(range(1024))
