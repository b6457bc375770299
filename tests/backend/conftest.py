"""A registry of kernels in plain PyTorch with Liger's habits, and made-up timings."""

from dataclasses import replace

import pytest
import torch

from liger_perf_backend.choosing import toolchain
from liger_perf_backend.passes import learn_layout
from liger_perf_backend.registry import Cost, Entry, Measurement, Registry, Shape

# It writes over its upstream gradient, keeps a statistic of each row, and notes a number for backward.
NORM = """
import torch

class Op(torch.autograd.Function):
    calls = []

    @staticmethod
    def forward(ctx, x, weight, eps, unused):
        Op.calls.append(eps)
        scale = (x.float().square().mean(-1) + eps).rsqrt()
        ctx.save_for_backward(x, weight, scale)
        ctx.width = x.shape[1]
        return (x * scale[:, None] * weight).to(x.dtype)

    @staticmethod
    def backward(ctx, upstream):
        x, weight, scale = ctx.saved_tensors
        normed, weighted = x * scale[:, None], upstream * weight.float()
        for_weight = (upstream * normed).sum(0)
        upstream.copy_((weighted - normed * (weighted * normed).sum(1, keepdim=True) / ctx.width) * scale[:, None])
        return upstream, for_weight, None, None
"""
# It writes its gradients over its inputs.
GATE = """
import torch

class Op(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a * a.sigmoid() * b

    @staticmethod
    def backward(ctx, upstream):
        a, b = ctx.saved_tensors
        share = a.sigmoid()
        for_b = upstream * a * share
        return a.copy_(upstream * b * share * (1 + a * (1 - share))), b.copy_(for_b)
"""
# It makes its gradients in forward, and has more results than the loss.
LOSS = """
import torch

class Op(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, labels):
        logits, counted = (x @ weight.T).float(), labels != -100
        slopes = logits.softmax(-1) - torch.nn.functional.one_hot(labels.clamp(min=0), len(weight))
        slopes = (slopes * counted[:, None] / counted.sum()).to(x.dtype)
        ctx.save_for_backward(slopes @ weight, slopes.T @ x, None)
        return torch.nn.functional.cross_entropy(logits, labels).nan_to_num(), None

    @staticmethod
    def backward(ctx, upstream, _):
        for_x, for_weight, _ = ctx.saved_tensors
        return for_x.mul_(upstream), for_weight.mul_(upstream), None
"""
# It takes a row in two blocks, with a running maximum.
SOFTMAX = """
import torch

class Op(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        first, most = x[:, :16].amax(1, keepdim=True), x.amax(1, keepdim=True)
        total = (x[:, :16] - first).exp().sum(1, keepdim=True) * (first - most).exp()
        ctx.save_for_backward(shares := (x - most).exp() / (total + (x[:, 16:] - most).exp().sum(1, keepdim=True)))
        return shares

    @staticmethod
    def backward(ctx, upstream):
        (shares,) = ctx.saved_tensors
        return shares * (upstream - (upstream * shares).sum(1, keepdim=True))
"""
_MATRIX = ["rows", "width"]


def entry(kernel, source, formula, tensors, numbers=None, more=()):
    names = [*tensors, *(numbers or {})]
    return Entry(
        kernel=kernel,
        definition=f"import torch.nn.functional as F\ndef definition({', '.join(names)}):\n    return {formula}",
        tensors=tensors,
        integers=[each for each in tensors if each == "labels"],
        numbers=numbers or {},
        module="toy.ops.op",
        function="Op",
        arguments=[*names, *more],
        sources={"toy.ops.op": source},
        origin="a test",
        verdict="none",
    )


ENTRIES = {
    "norm": entry(
        "norm", NORM, "F.rms_norm(x, w.shape, w, eps)", {"x": _MATRIX, "w": ["width"]}, {"eps": 1e-6}, ["'a setting'"]
    ),
    "gate": entry("gate", GATE, "F.silu(a) * b", {"a": _MATRIX, "b": _MATRIX}),
    "softmax": entry("softmax", SOFTMAX, "x.softmax(-1)", {"x": _MATRIX}),
    "loss": entry(
        "loss",
        LOSS,
        "F.cross_entropy(F.linear(x, w), labels)",
        {"x": _MATRIX, "w": ["like_50", "width"], "labels": ["rows"]},
    ),
}


class Stocked(Registry):
    def stock(self, kernel, dtypes=None, trained=None, kernel_us=1, kernel_bytes=100, host_us=0, **changes):
        its = ENTRIES[kernel]
        floats = [each not in its.integers for each in its.tensors]
        dtypes = dtypes or ["float32" if each else "int64" for each in floats]
        shape = Shape(
            {"rows": 24, "width": 32} | ({"like_50": 50} if kernel == "loss" else {}), dtypes, trained or floats
        )
        costs = Cost(kernel_us, host_us, kernel_bytes), Cost(100, 0, 100), 1e4
        self.add(its)
        self.add(
            replace(
                Measurement(its.digest, "cpu", toolchain(), shape, learn_layout(its, shape, "cpu"), *costs), **changes
            )
        )
        return self


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.setenv("LIGER_PERF_REGISTRY", str(tmp_path / "registry"))
    torch.compiler.reset()
    torch.manual_seed(0)
    return Stocked()


@pytest.fixture
def compiled(registry, capsys):
    """Holds a function to its eager results. Returns the kernels that it used, and all that the backend said."""

    def run(function, *tensors, compile_options=None, tolerance=1e-4, **options):
        options = {"then": "aot_eager", "explain": True} | options
        fast = torch.compile(function, backend="liger_perf", fullgraph=True, options=options, **compile_options or {})
        results, before = [], [each.detach().clone() for each in tensors]
        for version in (function, fast):
            output = version(*tensors)
            upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output.dtype)
            results.append(
                [output, *torch.autograd.grad(output, [each for each in tensors if each.requires_grad], upstream)]
            )
        torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)
        assert all(map(torch.equal, tensors, before))
        said = capsys.readouterr().out
        return sorted(name for name in ENTRIES if f"uses {name}-" in said), said

    return run
