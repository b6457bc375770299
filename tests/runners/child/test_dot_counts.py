import subprocess
import sys

from liger_perf_runners.child.timing.dot_counts import counting

KERNEL = """
import triton
import triton.language as tl

@triton.jit
def product(a, b, out, depth):
    rows, cols, inner = tl.arange(0, 16), tl.arange(0, 32), tl.arange(0, 64)
    total = tl.zeros([16, 32], tl.float32)
    for _ in range(depth + tl.program_id(0)):
        left = tl.load(a + rows[:, None] * 64 + inner)
        total += tl.dot(left, tl.trans(tl.load(b + cols[:, None] * 64 + inner)))
    tl.store(out + rows[:, None] * 32 + cols, total)
"""
RUN = """
import pathlib, torch
from liger_perf_runners.child.toolchain.interpreter import start_interpreting
start_interpreting()
total = torch.zeros((), dtype=torch.int64)
pathlib.Path("twin.py").write_text(pathlib.Path("counting.txt").read_text().replace("123456789", str(total.data_ptr())))
import twin
twin.product[(2,)](torch.ones(16, 64), torch.ones(32, 64), out := torch.empty(16, 32), 3)
print(int(total), int(out[0, 0]))
"""


def test_each_product_is_counted_as_often_as_it_runs(tmp_path):
    (tmp_path / "counting.txt").write_text(counting(KERNEL, 123456789))
    done = subprocess.run([sys.executable, "-c", RUN], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == [str((3 + 4) * 2 * 16 * 64 * 32), str(4 * 64)], done.stderr
