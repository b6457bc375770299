import sys
from types import SimpleNamespace

import torch

from liger_perf_runners.child.recording.script_plans import run_as_main
from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.lab.experiments import RecordScript
from liger_perf_workflows.request import Device

SCRIPT = """
import sys, torch

def peer(x):
    return torch.rsqrt(x)

if __name__ == "__main__":
    sys.scripted_peer = peer
"""


def test_a_scripts_own_pytorch_version_can_be_compiled_after_the_script_has_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "scripted_peer", None, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "script.py").write_text(SCRIPT)
    run_as_main(SimpleNamespace(checkout=tmp_path), "script.py", [])
    pytorch = sys.scripted_peer
    assert torch.compile(lambda x: pytorch(x), backend="eager", fullgraph=True)(torch.tensor(4.0)) == 0.5


def test_a_script_that_calls_the_op_before_it_plans_gets_the_ops_own_results(toy, cache):
    script, start = toy / "benchmark/scripts/benchmark_gain.py", "    run_benchmarks("
    warm_up = """    y = GainFunction.apply(torch.ones(2, 8, requires_grad=True), torch.ones(8))
    y.sum().backward()
    assert y.grad_fn.name() == "GainFunctionBackward"
"""
    script.write_text(script.read_text().replace(start, warm_up + start))
    with open_lab(toy, "test", Device.CPU) as lab:
        assert [case.rows for case in lab.run(RecordScript(kernel="gain")).own] == [512, 4096]
