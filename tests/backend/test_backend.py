import cProfile
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from liger_perf_backend.loading import definition_of, function_of
from liger_perf_backend.registry import Shape, sealed, unsealed
from liger_perf_runners.child.training.registry_entries import measure_entry
from liger_perf_workflows.lab.registry_experiments import MeasureEntry
from tests.backend.calls import norm, tensors
from tests.backend.conftest import ENTRIES, GATE


def loss(x, weight, labels, **options):
    return F.cross_entropy(F.linear(x, weight).float().view(-1, 50), labels, **options)


def labelled():
    return [*tensors((2, 12, 32), (50, 32)), torch.arange(24).masked_fill(torch.arange(24) % 5 == 0, -100)]


def layer(x, weight, matrix):
    """The norm's gradient is the residual's too, and the gate's inputs are read again."""
    hidden = x @ matrix
    hidden = hidden + norm(x, weight)
    gate, up = hidden @ matrix / 32, x @ matrix
    return F.silu(gate) * up + gate * up


def with_a_second_reader(x, weight):
    scale = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)
    return weight * (x * scale) + scale


def with_a_write_between(x, weight):
    x = x * 1
    scale = torch.rsqrt(x.detach().pow(2).mean(-1, keepdim=True) + 1e-5)
    x.add_(1)
    return weight * (x * scale)


@pytest.mark.parametrize(
    "function",
    [
        norm,
        lambda x, weight: F.rms_norm(x, (32,), weight, 0.25),
        lambda x, weight: x * (x.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt() * torch.nn.Identity()(weight),
        lambda x, weight: x / (x.square().sum(2, keepdim=True) / 32 + 3e-4).sqrt() * weight,
    ],
)
def test_an_op_is_found_however_it_is_written(registry, compiled, function):
    registry.stock("norm")
    assert compiled(function, *tensors((2, 12, 32), (32,)))[0] == ["norm"]


def test_the_kernel_gets_the_models_own_epsilon(registry, compiled):
    (entry,) = registry.stock("norm").read().entries.values()
    compiled(lambda x, weight: F.rms_norm(x, (32,), weight, 1e-12), *tensors((24, 32), (32,)))
    assert function_of(entry).calls[-1] == 1e-12


@pytest.mark.parametrize(
    "function",
    [
        lambda x, weight: weight * x / (x.pow(2).mean(-1, keepdim=True).sqrt() + 1e-9),
        lambda x, weight: weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True).clamp(min=1e-12)),
        lambda x, weight: weight * x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 1e-5),
        lambda x, weight: weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)).half().float(),
        lambda x, weight: weight * (x * torch.rsqrt(x.double().pow(2).mean(-1, keepdim=True) + 1e-5)).float(),
        lambda x, weight: weight * x * torch.rsqrt(x.detach().pow(2).mean(-1, keepdim=True) + 1e-5),
        lambda x, weight: weight * x * torch.rsqrt(x.clamp(max=6e4).pow(2).mean(-1, keepdim=True) + 1e-5),
        lambda x, weight: weight * x * torch.rsqrt(x.clamp(max=1e14).pow(2).mean(-1, keepdim=True) + 1e-5),
        lambda x, weight: weight * x * torch.rsqrt(x.pow(2).nan_to_num().mean(-1, keepdim=True) + 1e-5),
        lambda x, weight: weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True)[:, :8].mean(1, True) + 1e-5),
        with_a_second_reader,
        with_a_write_between,
    ],
)
def test_a_near_miss_is_left_alone(registry, compiled, function):
    registry.stock("norm")
    assert "none of the registry's 1 ops" in compiled(function, *tensors((2, 12, 32), (32,)))[1]


def test_a_loss_is_fused_only_if_nothing_else_reads_its_logits(registry, compiled):
    def with_logits(x, weight, labels):
        return F.cross_entropy((logits := F.linear(x, weight)).view(-1, 50), labels) + logits.mean()

    registry.stock("loss")
    assert compiled(loss, *labelled())[0] == ["loss"]
    for other in (with_logits, lambda *its: loss(*its, reduction="sum"), lambda *its: loss(*its, label_smoothing=1e-3)):
        assert compiled(other, *labelled())[0] == []


@pytest.mark.parametrize(
    ("function", "is_fused"),
    [
        (lambda x, weight, labels: loss(x, weight, labels.masked_fill(labels == 23, -100)), True),
        (lambda x, weight, labels: F.cross_entropy(F.linear(x, weight).view(-1, 50)[:, :40], labels), False),
        (lambda x, weight, labels: F.cross_entropy(F.linear(x, weight).view(-1, 50)[:20], labels[:20]), False),
        (lambda x, weight, labels: F.cross_entropy(F.linear(x, weight).view(-1, 50).split(40, 1)[0], labels), False),
        *((lambda *its, count=count: loss(*its, reduction="sum") / count, False) for count in (15, 23)),
    ],
)
def test_what_acts_only_on_the_real_labels_or_sizes_is_kept(registry, compiled, function, is_fused):
    registry.stock("loss")
    assert compiled(function, *labelled())[0] == ["loss"] * is_fused


@pytest.mark.parametrize("label", [50, -1])
def test_a_label_out_of_range_raises_as_it_does_in_pytorch(registry, monkeypatch, label):
    (entry,) = registry.stock("loss").read().entries.values()
    monkeypatch.setattr(function_of(entry), "forward", lambda *_: pytest.fail("The kernel ran."))
    x, weight, labels = labelled()
    with pytest.raises(IndexError, match="out of bounds"):
        torch.compile(loss, backend="liger_perf", options={"then": "aot_eager"})(x, weight, labels.fill_(label))


def test_a_loss_is_not_fused_in_float16_nor_where_nothing_is_trained(registry, compiled, capsys):
    registry.stock("loss", ["float16", "float16", "int64"]).stock("loss")
    used, said = compiled(torch.autocast("cpu", torch.half)(loss), *labelled(), tolerance=0.01)
    assert (used, "before the loss is scaled" in said) == ([], True)
    with torch.no_grad():
        torch.compile(loss, backend="liger_perf", options={"then": "eager", "explain": True})(*labelled())
    assert "nothing needs its gradient" in capsys.readouterr().out


def test_an_op_that_is_left_alone_is_counted_once(registry, compiled):
    registry.stock("norm", kernel_us=200)
    said = compiled(lambda *its: norm(*its).to(torch.float32), *tensors((24, 32), (32,)))[1]
    assert "1 × norm" in said


def test_a_mean_over_no_labels_stays_nan(registry):
    (entry,) = registry.stock("loss").read().entries.values()
    fast, (x, weight, labels) = torch.compile(loss, backend="liger_perf", options={"then": "aot_eager"}), labelled()
    assert fast(x, weight, labels.fill_(-100)).isnan()
    assert function_of(entry).apply(x.flatten(0, 1), weight, labels)[0] == 0


def test_a_reduction_along_a_fourth_axis_is_another_op(registry, compiled):
    def over_two_axes(x, weight):
        return weight * x * torch.rsqrt(x.pow(2).mean((-2, -1), keepdim=True) + 1e-5)

    registry.stock("norm")
    assert compiled(over_two_axes, *tensors((1, 2, 3, 4, 32), (32,)))[0] == []


@pytest.mark.parametrize("write", [torch.nn.LeakyReLU(inplace=True), lambda x: torch.ops.aten.add_.Tensor(x, 1)])
def test_no_work_moves_past_a_write(registry, compiled, write):
    def function(x, weight):
        wide = (x := x * 2).float()
        return write(x) + weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).half()

    registry.stock("norm", ["float16", "float16"])
    assert compiled(function, *tensors((24, 32), (32,), dtype=torch.half), tolerance=0.02)[0] == []


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, weight: norm(x.transpose(1, 2), weight).transpose(1, 2).view(2, 3, 128), "other strides"),
        (lambda x, weight: torch.func.vjp(norm, x, weight)[0], "torch.func"),
    ],
)
def test_what_the_operator_could_not_serve_is_left_with_the_reason(registry, compiled, function, cause):
    registry.stock("norm")
    used, said = compiled(function, *tensors((2, 3, 4, 32), (32,)))
    assert (used, cause in said) == ([], True)


def test_a_dynamic_number_or_width_is_not_taken_for_a_constant(registry):
    def scaled(a, b, scale):
        return F.silu(a) * b * scale

    def summed(x, weight):
        return weight * x * torch.rsqrt(x.square().sum(-1, keepdim=True) / 32 + 1e-5)

    registry.stock("norm").stock("gate")
    pair = [torch.nn.Parameter(each) for each in tensors((24, 32), (24, 32))]
    calls = {scaled: [(*pair, 1.0), (*pair, 2.0)], summed: [tensors((24, 32), (32,)), tensors((24, 64), (64,))]}
    for function, each_call in calls.items():
        fast = torch.compile(function, backend="liger_perf", dynamic=True, options={"then": "eager"})
        for arguments in each_call:
            torch.testing.assert_close(fast(*arguments), function(*arguments))


@pytest.mark.parametrize("then", ["aot_eager", "inductor"])
def test_nothing_that_is_still_read_is_written_over(registry, compiled, then):
    registry.stock("norm").stock("gate")
    assert compiled(layer, *tensors((2, 12, 32), (32,), (32, 32)), then=then, tolerance=2e-3)[0] == ["gate", "norm"]


def test_checkpointing_frozen_weights_and_autocast(registry, compiled):
    registry.stock("norm", trained=[True, False]).stock("loss", ["bfloat16", "bfloat16", "int64"])
    x, weight = tensors((2, 12, 32), (32,))
    assert compiled(lambda *its: checkpoint(norm, *its, use_reentrant=False), x, weight.detach())[0] == ["norm"]
    assert compiled(torch.autocast("cpu")(loss), *labelled(), tolerance=0.03)[0] == ["loss"]


@pytest.mark.parametrize("width", [32, 256, 1024, 4096, 8192])
def test_a_formula_that_saturates_is_found_however_it_is_spelled(registry, compiled, width):
    def by_hand(x):
        powers = (x - x.amax(-1, keepdim=True)).exp()
        return powers / powers.sum(-1, keepdim=True)

    registry.stock("softmax")
    for function in (by_hand, lambda x: (x - x.logsumexp(-1, keepdim=True)).exp()):
        assert f"softmax at 24×{width}" in compiled(function, *tensors((24, width)))[1]


def test_checkpointed_layers_are_matched_once_for_all(registry, compiled):
    (entry,) = registry.stock("norm").read().entries.values()

    def evaluations(layers):
        def model(x, weight):
            for _ in range(layers):
                x = checkpoint(norm, x, weight, use_reentrant=False)
            return x

        torch.compiler.reset()
        with cProfile.Profile() as profile:
            assert f"{layers} × norm" in compiled(model, *tensors((24, 32), (32,)))[1]
        return next(each.callcount for each in profile.getstats() if each.code is definition_of(entry).__code__)

    assert evaluations(3) == evaluations(1)


def test_dynamic_rows_take_one_compile(registry):
    (entry,) = registry.stock("norm").read().entries.values()
    fast = torch.compile(norm, backend="liger_perf", dynamic=True, options={"then": "aot_eager"})
    fast(*tensors((2, 12, 32)), weight := torch.nn.Parameter(torch.randn(32)))
    with torch.compiler.set_stance("fail_on_recompile"):
        given, before = [*tensors((3, 5, 32)), weight], len(function_of(entry).calls)
        torch.testing.assert_close(*(torch.autograd.grad(each(*given).square().sum(), given) for each in (fast, norm)))
    assert len(function_of(entry).calls) == before + 1


@pytest.mark.parametrize(
    ("stocked", "goal", "is_used"),
    [
        ({"kernel_us": 90}, "speed", True),
        ({"kernel_us": 99}, "speed", False),
        ({"kernel_us": 110, "kernel_bytes": 50}, "speed", False),
        ({"kernel_us": 110, "kernel_bytes": 50}, "memory", True),
        ({"kernel_us": 130, "kernel_bytes": 50}, "memory", False),
        ({"kernel_us": 130, "kernel_bytes": 20}, "memory", True),
        ({"kernel_us": 110, "kernel_bytes": 85}, "memory", False),
        ({"kernel_us": 50, "kernel_bytes": 150}, "memory", False),
        ({"device": "NVIDIA H100"}, "speed", False),
        ({"toolchain": "torch 1.0"}, "speed", False),
        ({"trained": [True, False]}, "speed", False),
    ],
)
def test_a_kernel_is_used_only_where_it_was_measured_to_win(registry, compiled, stocked, goal, is_used):
    registry.stock("norm", **stocked)
    used, said = compiled(norm, *tensors((24, 32), (32,)), goal=goal)
    assert (bool(used), "keeps Inductor" in said) == (is_used, not is_used)


def test_the_fusion_that_inductor_would_lose_counts(registry, compiled):
    registry.stock("norm", kernel_us=80, bytes_per_us=500)
    given = tensors((24, 32), (32,), (32, 32))
    assert compiled(lambda x, weight, matrix: norm(x @ matrix, weight) @ matrix, *given)[0] == ["norm"]
    assert compiled(lambda x, weight, matrix: norm((x @ matrix).tanh(), weight) @ matrix, *given)[0] == []


def test_host_time_counts_unless_a_product_keeps_the_gpu_busy(registry, compiled):
    registry.stock("norm", kernel_us=50, host_us=120, bytes_per_us=500)
    x, weight, matrix = tensors((24, 32), (32,), (32, 32))
    assert compiled(norm, x, weight)[0] == []
    assert compiled(lambda x, weight, matrix: norm(F.linear(x, matrix), weight), x, weight, matrix)[0] == ["norm"]


def test_adding_up_the_gradients_of_several_readers_counts(registry, compiled):
    registry.stock("norm", kernel_us=90, bytes_per_us=500)
    given = tensors((24, 32), (32,), (32, 32))
    assert compiled(lambda x, weight, matrix: norm(x, weight) @ matrix, *given)[0] == ["norm"]
    assert compiled(lambda x, weight, matrix: (y := norm(x, weight)) @ matrix @ y.T, *given, tolerance=1e-3)[0] == []


def test_it_says_how_to_time_a_call_that_has_no_timing(registry, compiled):
    (entry,) = registry.stock("loss").read().entries.values()
    x, weight, labels = labelled()
    said = compiled(loss, x, weight.detach(), labels)[1]
    assert f"liger-perf registry measure {entry.name} rows=24 width=32 others=50 dtype=float32 frozen=w\n" in said


def test_a_call_that_fails_its_check_is_said_to_and_not_asked_for_again(registry, compiled):
    right = ENTRIES["gate"]
    wrong = replace(right, sources={right.module: GATE.replace("upstream * a * share", "upstream * a")})
    shape = Shape({"rows": 24, "width": 32}, ["float32"] * 2, [True] * 2)
    task = SimpleNamespace(device="cpu", simulated=True)
    for entry in (wrong, right):
        registry.add(entry)
        registry.add(unsealed(measure_entry(MeasureEntry(entry=sealed(entry), shape=shape), task).measurement))
    faults = {each.entry: each.fault for each in registry.read().measurements}
    assert faults[wrong.digest].startswith("It is off by") and not faults[right.digest]
    shutil.rmtree(registry.folder_of(right.digest))
    used, said = compiled(lambda a, b: F.silu(a) * b, *tensors((24, 32), (24, 32)))
    assert not used and "it failed its check at 24×32 float32" in said and "registry measure" not in said


@pytest.mark.parametrize("damage", [lambda text: text.replace("rsqrt", "sqrt"), lambda text: text[:99], lambda _: "[]"])
def test_a_damaged_entry_is_left_out_with_a_warning(registry, compiled, caplog, damage):
    (file,) = registry.stock("norm").folder.glob("*/entry.json")
    file.write_text(damage(file.read_text()))
    assert compiled(layer, *tensors((24, 32), (32,), (32, 32)), registry=registry.stock("gate").folder)[0] == ["gate"]
    assert str(file) in caplog.text


def test_writers_at_once_lose_nothing(registry):
    (first,) = registry.stock("norm").read().measurements
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: registry.add(replace(first, device=f"GPU {number % 40}")), range(120)))
    assert (len(registry.read().measurements), registry.read().problems) == (41, [])


def test_it_imports_neither_the_bot_nor_a_runner():
    code = "import json, sys, liger_perf_backend.backend; print(json.dumps(list(sys.modules)))"
    modules = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert {each.partition(".")[0] for each in modules if each.startswith(("liger", "pydantic"))} == {
        "liger_perf_backend"
    }
