import sys
from types import SimpleNamespace

import torch

from liger_perf_runners.worker.script_plans import run_as_main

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
    peer = sys.scripted_peer
    assert torch.compile(lambda x: peer(x), backend="eager", fullgraph=True)(torch.tensor(4.0)) == 0.5
