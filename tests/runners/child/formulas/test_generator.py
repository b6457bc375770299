import json
import random
import subprocess
import sys
from textwrap import indent
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from fixtures import ROOT
from liger_perf_workflows.generator import host

MODULE = """import torch
import torch.nn.functional as F

class Model(torch.nn.Module):
    def __init__(self, width, gain=0.6):
        super().__init__()
        self.weight, self.scale = torch.nn.Parameter(torch.ones(width)), torch.nn.Parameter(torch.ones(()))
        self.gain = gain

    def forward(self, x, y):
{body}

def get_inputs():
    return [torch.randn(16, 64), torch.randn(16, 64)]

def get_init_inputs():
    return [64]
"""
STEPS = [
    *(
        f"{each}({{a}})"
        for each in ("torch.tanh", "torch.sigmoid", "F.silu", "F.gelu", "F.softplus", "F.elu", "torch.abs")
    ),
    *(f"{{a}} {each} {{b}}" for each in "+-*"),
    "{a} / (1 + {b} * {b})",
    "{a} * self.weight",
    "{a} + self.scale",
    "{a} * self.gain",
    "{a}.clamp(-0.5, 0.8)",
    "torch.where({b} > 0.1, {a}, 0.3 * {b})",
    "{a} - {b}.mean(-1, keepdim=True)",
    "{a} - {b}.amax(-1, keepdim=True)",
    "{a} * torch.rsqrt({b}.pow(2).mean(-1, keepdim=True) + 1e-2)",
    "{a} + {b}.logsumexp(-1, keepdim=True)",
    "{a}.softmax(-1) * {a}.shape[-1] ** 0.5",
    "F.layer_norm({a}, {a}.shape[-1:], self.weight, eps=1e-2)",
]
ENDINGS = [
    "{a}",
    "{a}",
    "{a}.mean(-1)",
    "{a}.square().mean()",
    "{a}, {b} * 2",
    "{a}.chunk(2, -1)[0] * {b}.chunk(2, -1)[1]",
]
FAULTS = {
    "return x * torch.rand_like(x)": ("refused", "line 11", "random"),
    "return F.dropout(x, 0.5)": ("refused", "line 11", "random"),
    "z = x * 2\nif z.sum() > 0:\n    return z\nreturn x": ("refused", "line 12", "data"),
    "return (x > y).float()": ("refused", "line 11", "differentiable"),
    "return x +": ("refused", "line 11", "isn't Python"),
    "return x * missing": ("refused", "line 11", "NameError"),
    "return x.add_(y)": ("refused", "`x`", "in place"),
    "return x.cumsum(-1)": ("beyond", "line 11", "`cumsum`"),
    "return x @ y.T": ("beyond", "line 11"),
    "return x - x.mean(0)": ("beyond", "rows"),
    "return x * 2 if self.training else x": ("beyond", "evaluation"),
    "return x * (2.0 if self.training else self.gain)": ("beyond", "evaluation"),
    "return x.clamp(max=6e4) if x.dtype == torch.float16 else x * 1": ("beyond", "float16"),
    "return x.masked_fill(y > 0, torch.finfo(x.dtype).min / 2)": ("beyond", "float16"),
    "return x * 2 if x.shape[-1] == 5120 else x + 1": ("beyond", "size", "5120"),
    "return x / min(x.shape[-1], 16384)": ("beyond", "size"),
    "return x * y.round(decimals=1)": ("beyond", "`decimals`"),
    "return x.double() * 2": ("beyond", "float64"),
    "self.last = x.detach().mean()\nreturn x * 2": ("refused", "`self.last`"),
}


def module(body):
    own = "self.bias, self.gain = torch.nn.Parameter(torch.ones(width)), gain" if "bias" in body else "self.gain = gain"
    return MODULE.format(body=indent(body, " " * 8)).replace("self.gain = gain", own)


def random_op(seed):
    rng, names, lines = random.Random(seed), ["x", "y"], []
    for number in range(rng.randint(2, 6)):
        lines.append(f"v{number} = {rng.choice(STEPS).format(a=names[-1] if number else 'x', b=rng.choice(names))}")
        names.append(f"v{number}")
    return "\n".join([*lines, f"return {rng.choice(ENDINGS).format(a=names[-1], b=rng.choice(names))}"])


def outcomes(bodies):
    command = [sys.executable, "-m", "tests.runners.child.formulas.generating"]
    done = subprocess.run(
        command, cwd=ROOT, input=json.dumps(list(map(module, bodies))), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return dict(zip(bodies, json.loads(done.stdout), strict=True))


@pytest.mark.parametrize("first_seed", [0, 15])
def test_random_ops_get_kernels_that_agree_with_pytorch(first_seed):
    found = outcomes([random_op(seed) for seed in range(first_seed, first_seed + 15)])
    assert {body: its for body, its in found.items() if isinstance(its, str) or not its < 1e-3} == {}


def test_sums_across_rows_are_right_where_they_are_shared_merged_or_need_no_input():
    bodies = [
        "return torch.sigmoid(x + self.weight + y + self.bias)",
        "return x * self.weight + y * (1 - self.weight)",
        "return (x + y).mean(0) + self.weight",
        "return x + y + self.weight",
    ]
    assert {body: its for body, its in outcomes(bodies).items() if isinstance(its, str) or not its < 1e-3} == {}


def test_an_op_that_cannot_be_written_is_told_the_cause_and_the_line():
    for body, message in outcomes(list(FAULTS)).items():
        assert all(each in str(message) for each in FAULTS[body]), (body, message)


@pytest.mark.parametrize(("n_cols", "programs"), [(4096, 66), (5120, 52), (7168, 37), (2**20, 1)])
def test_programs_that_loop_over_the_rows_all_fit_the_gpu_at_once(n_cols, programs):
    gpu = SimpleNamespace(multi_processor_count=132)
    names = {"n_rows": 8192, "BLOCK_ROWS": 4, "num_warps": 8, "n_blocks": n_cols // 1024}
    names |= {"x": SimpleNamespace(device=SimpleNamespace(type="cuda")), "torch": Mock()}
    names["torch"].cuda.get_device_properties.return_value = gpu
    exec(host._PROGRAMS.format("x"), names)
    assert names["n_programs"] == programs
