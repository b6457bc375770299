"""`compare` checks a benchmark script's own PyTorch version only on a GPU. Here that code runs in the interpreter."""

import json
import subprocess
import sys

# Each is the script's `torch` provider at one size.
PEERS = {
    "right": "lambda: x * w",
    "wrong output": "lambda: x * w * 1.01",
    "wrong gradient": "lambda: x * (2 * w - w.detach())",
    "wrong in one row": "lambda: x * w * (1 + 0.006 * (torch.arange(point.x) == 0)[:, None])",
    "not finite": "lambda: x * w / 0",
    "other inputs": "partial(torch.mul, torch.randn_like(x, requires_grad=True), w)",
    "fewer outputs": "lambda: (x * w)[0]",
    "more outputs": "lambda: (x * w, x + w)",
    "raises": "lambda: torch.no_such_op(x, w)",
}
ROWS = {name: 100 + index for index, name in enumerate(PEERS)}

SCRIPT = """
from functools import partial
import torch, triton.testing
from utils import run_benchmarks
from liger_kernel.ops.gain import GainFunction

torch.use_deterministic_algorithms(True)

def bench(point):
    torch.set_float32_matmul_precision("medium")
    x, w = torch.randn(point.x, 8, requires_grad=True), torch.randn(8, requires_grad=True)
    peers = {%s}
    providers = {"torch": peers[point.x], "liger_other": lambda: x + w, "liger": lambda: GainFunction.apply(x, w)}
    triton.testing.do_bench(providers[point.kernel_provider])

names = ["torch", "liger_other", "liger"]
run_benchmarks(bench, metric_name="speed", x_name="T", x_label="T", x_values=[], kernel_providers=names)
"""

# In a process of its own, since versions take over the import of `liger_kernel`.
CHILD = """
import contextlib, sys, types
from pathlib import Path
from liger_perf_runners.lab.simulated_gpus import simulated_gpu
from liger_perf_runners.child.recording import script_plans
from liger_perf_runners.child.experiments.compare_providers import compare_providers
from liger_perf_runners.child.toolchain.simulated_gpu import simulate
from liger_perf_workflows.cases.case import Case, ScriptPoint, TensorSpec
from liger_perf_workflows.lab.experiments import CompareProviders
from liger_perf_workflows.request import GpuFamily

def case(rows):
    shapes, point = ((rows, 8), (8,)), ScriptPoint(model=None, x=rows, provider="liger")
    args = [TensorSpec(shape=shape, dtype="float32", requires_grad=True) for shape in shapes]
    return Case(op="GainFunction", args=args, origin="script", point=point)

# A dry run's script would build shapes with no values.
script_plans._building = lambda _: contextlib.nullcontext()
simulate(machine := simulated_gpu(GpuFamily.AUTO), interpreted=True)
checkout, cases = Path(sys.argv[1]), [case(int(rows)) for rows in sys.argv[2:]]
assignment = types.SimpleNamespace(checkout=checkout, folder=checkout, simulated=machine, device="cpu")
experiment = CompareProviders(kernel="gain", cases=cases, pytorch={"or_the_script": True})
"""
COMPARE = "print(compare_providers(experiment, assignment).model_dump_json())"
PREPARE_TO_TIME = """
import json, torch
from liger_perf_runners.child.ops.calls import Inputs
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.timing.peak_memory import peak_by_counting
from liger_perf_runners.child.timing.pytorch_providers import PytorchProviders
from liger_perf_workflows.lab.experiments import Measure

inputs = Inputs(cases[0], "cpu", liger := Version(assignment, "gain"))
providers = PytorchProviders(Measure(kernel="gain", cases=[], pytorch=experiment.pytorch), assignment, liger)
scripted = providers.contenders(inputs)["pytorch"]
peaks = [peak_by_counting(each) for each in (scripted, lambda: inputs.call_of(lambda x, w: x * w))]
settings = [torch.are_deterministic_algorithms_enabled(), torch.get_float32_matmul_precision()]
liger.stand_in = lambda _: lambda x, w: (x * w).T
strides = Inputs(cases[0], "cpu", liger).call(liger).upstream[0].stride()
print(json.dumps({"peaks": peaks, "settings": settings, "strides": strides}))
"""


def printed_by(code, toy):
    providers = ", ".join(f"{ROWS[name]}: {pytorch}" for name, pytorch in PEERS.items())
    (toy / "benchmark/scripts/benchmark_gain.py").write_text(SCRIPT % providers)
    command = [sys.executable, "-c", CHILD + code, toy, *map(str, ROWS.values())]
    child = subprocess.run(command, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout.splitlines()[-1])


def test_versions_are_timed_alike_and_as_a_model_would_call_them(toy):
    found = printed_by(PREPARE_TO_TIME, toy)
    scripted, defined = found["peaks"]
    assert scripted == defined, "The peak of a script's PyTorch version counts its inputs"
    assert found["settings"] == [False, "highest"], "What the script sets ends with it"
    assert found["strides"] == [1, 8], "The upstream gradient is laid out as the output is"


def test_a_scripts_pytorch_version_is_right_only_if_it_agrees_with_liger_on_the_same_inputs(toy):
    found = dict(zip(PEERS, printed_by(COMPARE, toy)["cases"], strict=True))
    assert [name for name, size in found.items() if "pytorch" in size["right"]] == ["right"]
    assert all("liger" in size["right"] for size in found.values())
    remarks = {name: size["remarks"].get("pytorch") for name, size in found.items()}
    assert remarks["right"] is None
    assert remarks["wrong output"].startswith("Wrong: its output 0 is off by 1.0e-02")
    assert remarks["wrong gradient"].startswith("Wrong: its gradient")
    assert remarks["wrong in one row"].startswith("Wrong: its output 0 is off by")
    assert "NaN or infinite" in remarks["not finite"]
    assert remarks["other inputs"] == "Not checked: the script gives it other inputs than it gives Liger."
    assert remarks["fewer outputs"] == remarks["more outputs"]
    assert remarks["more outputs"].endswith("PyTorch version doesn't return the same outputs as the op.")
    assert "no_such_op" in remarks["raises"]
