"""`create` as a dry run on real Liger: from a comment, from the terminal, and with Claude."""

import json
import shutil
from types import SimpleNamespace

import pytest
import requests

from fixtures import ROOT
from fixtures.messages_server import serving
from fixtures.model_turns import call, turn
from liger_perf_bot.stand_in import State
from liger_perf_runners.lab.checkout import NEEDED
from liger_perf_workflows.create.contribution import Contribution, files_of
from tests.runners.command_line import in_this_process

GATE = ROOT / "benchmarks/ops/sigmoid_gate.py"
# The generator can't reverse a row.
FLIP = GATE.read_text().replace("torch.sigmoid(gate)", "gate.flip(-1)")
SPLIT = """import torch

class Model(torch.nn.Module):
    def forward(self, x, shift):
        a, b, c = x.chunk(3, -1)
        return (a * b + shift) * c.square().mean(-1, keepdim=True)

def get_inputs():
    return [torch.randn(64, 300), torch.randn(64, 100)]
"""
FLIP_KERNELS = """import torch
import triton
import triton.language as tl


@triton.jit
def _product_kernel(out, a, b, n_cols, FLIP_A: tl.constexpr, BLOCK_SIZE: tl.constexpr):
    row, cols = tl.program_id(0).to(tl.int64) * n_cols, tl.program_id(1) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask, flipped = cols < n_cols, n_cols - 1 - cols
    left = tl.load(a + row + (flipped if FLIP_A else cols), mask=mask).to(tl.float32)
    tl.store(out + row + cols, left * tl.load(b + row + flipped, mask=mask).to(tl.float32), mask=mask)


def _product(a, b, flip_a, dtype):
    out, n_cols = torch.empty(a.shape, dtype=dtype, device=a.device), a.shape[-1]
    grid = (a.numel() // n_cols, triton.cdiv(n_cols, 1024))
    _product_kernel[grid](out, a.contiguous(), b.contiguous(), n_cols, FLIP_A=flip_a, BLOCK_SIZE=1024)
    return out


class LigerFlipGateFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gate):
        ctx.save_for_backward(x, gate)
        return _product(x, gate, False, torch.promote_types(x.dtype, gate.dtype))

    @staticmethod
    def backward(ctx, grad):
        x, gate = ctx.saved_tensors
        return _product(grad, gate, False, x.dtype), _product(grad, x, True, gate.dtype)
"""


@pytest.fixture
def checkout(liger, tmp_path):
    def unneeded(folder, names):
        return [each for each in names if (each not in NEEDED if folder == str(liger) else each == "resources")]

    return shutil.copytree(liger, tmp_path / "liger", ignore=unneeded)


def run(checkout, *words, **options):
    flags = ["--repo", checkout, "--device", "cpu", "--json", "--workspace", checkout.parent / words[0]]
    return json.loads(in_this_process(*words, *flags, **options).stdout)


def test_a_comment_becomes_the_whole_contribution(start, liger, tmp_path, monkeypatch):
    thread = (
        (running := start(liger)).thread().comment(f"/liger-perf create sigmoid_gate\n```python\n{GATE.read_text()}```")
    )
    analysis = thread.wait_for_checkpoint()
    assert "works on each element, and the generator can write it" in analysis.text
    analysis.react("+1")
    table = thread.wait_for_checkpoint()
    assert "_sigmoid_gate_backward_kernel" in table.text and not thread.pull_requests
    table.react("+1")
    assert thread.wait_for_end().state is State.DONE, thread.transcript()
    (pull,) = thread.pull_requests
    assert (pull.draft, sorted(pull.changed_files)) == (True, sorted(files_of("sigmoid_gate")))
    assert "as fast" not in pull.body

    page = f"{running.bot.settings.public_url}/jobs/{thread.job.key}"
    assert "registry.json" in requests.get(page).text
    (file := tmp_path / "registry.json").write_bytes(requests.get(f"{page}/registry.json").content)
    monkeypatch.setenv("LIGER_PERF_REGISTRY", str(tmp_path / "registry"))
    assert "sigmoid_gate-" in in_this_process("registry", "import", file, "--yes").stdout


def test_claude_is_told_what_is_wrong_and_its_kernel_is_then_like_any_other(
    checkout, cache, few_cases, tmp_path, monkeypatch
):
    (file := tmp_path / "flip.py").write_text(FLIP)
    words = ["create", "flip_gate", "--from", file, "--yes", "--apply"]
    assert "it calls `flip`" in run(checkout, *words)["error"]
    versions, requests = [FLIP_KERNELS.replace("x, True", "x, False"), FLIP_KERNELS], []

    def answer(asked):
        requests.append(asked.request)
        return turn(call("hand_in", source=versions.pop(0)))

    with serving(answer) as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-key")
        result = run(checkout, *words)
    assert result.get("status") == "done", result
    assert "the gradient of `gate` is off" in requests[1]["messages"][-1]["content"][0]["content"]
    assert run(checkout, "profile", "flip_gate")["status"] == "done"
    checked = in_this_process("registry", "measure", "flip_gate", "--repo", checkout, "--device", "cpu")
    assert (checked.returncode, "Checked 1 call" in checked.stdout) == (0, True), checked.stderr


def test_all_the_code_for_a_split_row_is_judged_at_any_width_of_the_example(checkout, cache, tmp_path):
    (file := tmp_path / "split.py").write_text(SPLIT)
    result = run(checkout, "create", "split_norm", "--from", file, "--yes")
    assert result.get("status") == "done", result


def test_the_generator_proposes_a_variant_that_is_right(checkout, cache, few_cases):
    # A variant is offered only once it is verified in full, so the final checks would repeat that.
    assert run(checkout, "optimize", "dyt", "only=generator", typed="y\nn\n")["status"] == "stopped"
    assert "**Offered**" in (checkout.parent / "optimize/comparison.md").read_text()
    variant = checkout.parent / "optimize/dyt_v1.patch"
    # Another shape runs the old code, and doesn't raise.
    added = [line.lstrip("+ ") for line in variant.read_text().splitlines() if line.startswith("+")]
    assert "and gamma.numel() == gamma.shape[-1] == x.shape[-1]" in added
    assert not any(line.startswith("assert") for line in added)
    verdict = in_this_process("verify", "dyt", "--variant", variant, "--repo", checkout, "--device", "cpu")
    assert verdict.returncode == 0, verdict.stdout


def test_generated_kernels_for_some_widths_are_right_and_have_no_code_for_others(
    checkout, cache, few_cases, monkeypatch
):
    # A dry run has no times to find it by.
    monkeypatch.setattr("liger_perf_workflows.proposers.generated.widest_gain", lambda swept, record: 4096)
    run(checkout, "optimize", "softmax", "only=generator", typed="y\n")
    assert "from the definition at widths up to 4096" in (checkout.parent / "optimize/comparison.md").read_text()
    variant = checkout.parent / "optimize/softmax_v1.patch"
    assert "input_.shape[-1] <= 4096" in variant.read_text()
    verdict = in_this_process("verify", "softmax", "--variant", variant, "--repo", checkout, "--device", "cpu")
    assert verdict.returncode == 0, verdict.stdout


@pytest.mark.parametrize(
    ("example", "largest"),
    [
        ((64, 128), (8192, 128)),
        ((4, 2048, 8, 128), (65536, 128)),
        ((2**20, 128), (2**18, 128)),
        ((2**20, 4096), (8192, 4096)),
    ],
)
def test_a_narrow_op_is_timed_at_its_examples_many_rows(example, largest):
    op = SimpleNamespace(example_shape=example, test_shapes=[example], takes_any_axes=True)
    assert Contribution(SimpleNamespace(width=None), op).timed_shapes[-1] == largest
