"""`bench` through git and Triton's interpreter: nothing is green that didn't run, and a fix is no fault."""

import pytest

from tests.runners.repositories import GAIN

pytestmark = pytest.mark.usefixtures("few_cases")

TESTS, SCRIPT = "test/transformers/test_gain.py", "benchmark/scripts/benchmark_gain.py"
WRAPPER = "src/liger_kernel/transformers/gain.py"
LAYER = """
import torch
from liger_kernel.ops.gain import GainFunction

class Gain(torch.nn.Module):
    def __init__(self, width, scale=1.0):
        super().__init__()
        self.weight, self.scale = torch.nn.Parameter(torch.ones(width)), scale

    def forward(self, x):
        return GainFunction.apply(x, self.weight) * self.scale
"""
LAYER_TEST = """
import torch
from liger_kernel.transformers.gain import Gain

def test_it_runs():
    Gain(8)(torch.randn(4, 8, requires_grad=True)).sum().backward()
"""


def bench(repo, *words):
    base = repo.git("rev-parse", "HEAD")
    repo.commit()
    status, result = repo.run("bench", "--base", base, *words)
    return status, result["verdict"], result


@pytest.mark.parametrize(
    ("path", "text", "said"),
    [
        ("src/liger_kernel/ops/__init__.py", "raise RuntimeError('no')", "`liger_kernel.ops` can't be imported"),
        ("src/liger_kernel/more.py", "def rare():\n    return undefined\n", "Undefined name `undefined`"),
        ("src/liger_kernel/more.py", "import os\nos._exit(0)\n", "ends the process"),
    ],
)
def test_a_package_that_does_not_hold_together_is_wrong(repo, path, text, said):
    status, verdict, result = bench(repo.write(path, text))
    assert (status, verdict, said in result["message"]) == (1, "wrong", True)


WRAPPING = "try:\n    import {}\nexcept ImportError as error:\n    raise ImportError('Install it') from error\n"


@pytest.mark.parametrize(
    ("innermost", "verdict"),
    [
        (WRAPPING.format("no_such_dsl"), "could not judge"),
        ("raise ImportError('It needs a DSL')\n", "could not judge"),
        (WRAPPING.format("liger_kernel.no_such_module"), "wrong"),
    ],
)
def test_a_new_module_that_needs_a_missing_library_is_not_wrong(repo, innermost, verdict):
    repo.write("src/liger_kernel/backend.py", innermost)
    repo.write("src/liger_kernel/transformers/front.py", WRAPPING.format("liger_kernel.backend"))
    assert bench(repo)[1] == verdict


def test_an_old_module_that_now_declines_to_be_imported_is_wrong(repo):
    assert bench(repo.write("src/liger_kernel/ops/__init__.py", "raise ImportError('No')\n"))[1] == "wrong"


def test_what_did_not_run_is_named_until_the_base_lists_it(repo):
    def changed(number):
        repo.write("src/liger_kernel/ops/cute/gain.py", f"import no_such_dsl\n\ndef gain():\n    return {number}\n")
        repo.write("src/liger_kernel/rare.py", f"def rare():\n    return {number}\n")
        return repo.write("src/liger_kernel/table.json", str(number))

    status, verdict, result = bench(changed(1))
    assert (status, verdict) == (2, "could not judge")
    assert {path.rpartition("/")[2]: cause[:20] for path, cause in result["not_covered"].items()} == {
        "table.json": "It is no Python file",
        "gain.py": "It can't be imported",
        "rare.py": "No case runs `src/li",
    }
    repo.write(".github/liger-perf.yml", "bench_ignore: [src/liger_kernel/ops/cute, '*.json']")
    assert len(bench(changed(2))[2]["not_covered"]) == 3
    assert bench(changed(3), "--ignore", "src/liger_kernel/rare.py")[:2] == (0, "fine")


def test_a_branch_of_a_kernel_that_never_ran_is_not_covered(repo):
    repo.edit("        return y", "        if n_cols > 10**9:\n            return x\n        return y")
    status, verdict, result = bench(repo)
    assert (status, verdict, list(result["not_covered"])) == (2, "could not judge", [GAIN])


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("scale=1.0", "scale=2.0", "results changed"),
        ("torch.ones", "torch.zeros", "results changed"),
        ("GainFunction.apply(x, self.weight) * self.scale", "self.scale * GainFunction.apply(x, self.weight)", "fine"),
        (" * self.scale", "", "results changed"),
    ],
)
def test_a_wrappers_own_code_is_run_at_both_commits(repo, old, new, verdict):
    repo.write(WRAPPER, LAYER).write("test/transformers/test_layer.py", LAYER_TEST).commit()
    _, found, result = bench(repo.edit(old, new, WRAPPER))
    assert (found, [each["kernel"] for each in result["kernels"]]) == (verdict, ["transformers/gain.py"])


@pytest.mark.parametrize(
    ("at_the_base", "at_the_head", "status", "verdict"),
    [(2, 1, 0, "fixes a fault"), (1, 2, 1, "wrong"), (2, 3, 2, "results changed")],
)
def test_the_pytorch_version_decides_between_two_results(repo, at_the_base, at_the_head, status, verdict):
    repo.edit("values * tl.load", f"{at_the_base} * values * tl.load").commit()
    repo.edit(f"{at_the_base} * values", f"{at_the_head} * values")
    found = bench(repo, "--no-tests")
    assert found[:2] == (status, verdict)
    assert found[2]["kernels"][0]["cells"]


@pytest.mark.parametrize(("factor", "verdict"), [("1", "fine"), ("1.1", "wrong")])
def test_a_new_kernel_is_held_against_pytorch_whatever_its_tests_say(repo, factor, verdict):
    for path in (GAIN, SCRIPT, TESTS):
        text = (
            (repo.folder / path).read_text().replace("ops.gain", "ops.scale").replace("GainFunction", "ScaleFunction")
        )
        text = text.replace("upstream * weight", f"upstream * weight * {factor}")
        # Unlike PyTorch, the toy kernel takes no strided inputs.
        text = text.replace("        y = torch.e", "        x, w = x.contiguous(), w.contiguous()\n        y = torch.e")
        repo.write(path.replace("gain", "scale"), text.replace("    torch.testing.assert_close(*gradients)\n", ""))
    _, found, result = bench(repo)
    (kernel,) = result["kernels"]
    assert (found, kernel["change"], kernel["gate"]["passed"]) == (verdict, "new", 2)
    assert "against PyTorch" in result["message"]


@pytest.mark.parametrize(("returned", "verdict"), [("dx,", "fine"), ("dy * w,", "wrong")])
def test_a_head_may_refuse_to_make_a_graph_of_its_gradients_if_the_base_made_none(repo, returned, verdict):
    repo.edit("return dx,", f"return {returned}").commit()
    repo.edit(
        "        dy = dy.contiguous()", "        dy, _ = dy.contiguous(), torch.mul(w, 1, out=torch.empty_like(w))"
    )
    _, found, result = bench(repo, "--no-tests")
    assert (found, "create graph" in result["message"]) == (verdict, verdict == "wrong")


def test_a_crash_of_ours_is_no_verdict(repo, monkeypatch):
    monkeypatch.setattr("liger_perf_workflows.regressions.bench.stage.soundness", lambda *_: 1 / 0)
    repo.edit("num_warps = 4", "num_warps = 8").commit()
    status, result = repo.run("bench", "--base", repo.first)
    assert (status, result["error"][:18]) == (2, "liger-perf crashed")


def test_a_public_name_that_is_gone_is_not_fine(repo):
    repo.write(
        package := "src/liger_kernel/ops/__init__.py", "from liger_kernel.ops.gain import GainFunction\n"
    ).commit()
    status, verdict, result = bench(repo.write(package, ""))
    assert (status, verdict, result["withdrawn"]) == (2, "results changed", ["liger_kernel.ops.GainFunction"])
