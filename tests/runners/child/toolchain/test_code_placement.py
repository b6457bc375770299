from collections import Counter

import pytest
import torch
import triton
import triton.language as tl

from liger_perf_runners.child.ops.calls import Call
from liger_perf_runners.child.timing.code_placement import CodeCopies

pytestmark = pytest.mark.gpu


@triton.jit
def _double(x, WIDTH: tl.constexpr):
    cells = x + tl.arange(0, WIDTH)
    tl.store(cells, tl.load(cells) * 2)


def doubling(width):
    def op(x):
        _double[(1,)](x, width)
        return x

    return lambda: Call(op, [torch.ones(width, device="cuda")], [], [])


def test_each_kernel_runs_from_six_addresses_and_gives_the_same_result():
    copies, contenders, launches = CodeCopies(), {width: doubling(width) for width in (32, 64)}, Counter()
    kernels = copies.load(contenders)
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.launch_enter_hook = lambda launch: launches.update([launch.get()["function"]])
        for width, contender in contenders.items():
            moving = copies.moving(contender, kernels[width])
            assert [moving().run().outputs[0].sum().item() for _ in range(24)] == [2 * width] * 24
    assert list(launches.values()) == [4] * 12
