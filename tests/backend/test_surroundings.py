"""What a model or its training loop does around an op, which plain torch.compile puts up with."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from liger_perf_backend.passes import UnfitError, learn_layout
from liger_perf_backend.registry import Cost, Shape
from tests.backend.calls import norm, tensors
from tests.backend.conftest import ENTRIES, GATE, LOSS, entry


def fast(function, **settings):
    return torch.compile(function, backend="liger_perf", options={"then": "aot_eager", "explain": True}, **settings)


def test_a_checkpoint_around_the_compiled_function_sees_nothing_of_the_matching(registry, capsys):
    registry.stock("norm")
    given = tensors((24, 32), (32,))
    outputs = (checkpoint(each, *given, use_reentrant=False) for each in (norm, fast(norm)))
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), given) for each in outputs))
    assert "uses norm" in capsys.readouterr().out


def test_a_mask_that_the_kernel_cannot_take_is_made_finite(registry, compiled):
    assert [each.layout.floored for each in registry.stock("softmax").read().measurements] == [["x"]]
    masked = torch.randn(24, 32).masked_fill(torch.arange(32) < 20, -torch.inf).requires_grad_()
    assert compiled(lambda x: x.softmax(-1), masked)[0] == ["softmax"]


@pytest.mark.parametrize("then", ["aot_eager", "inductor"])
def test_what_the_kernel_saves_may_be_written_to_afterwards(registry, compiled, then):
    def residual(x, weight, matrix):
        hidden = x @ matrix
        hidden += norm(hidden, weight) @ matrix
        return hidden

    registry.stock("norm", ["float16"] * 2).stock("softmax", ["float16"])
    x, weight, matrix = (
        each.detach().div(4).requires_grad_() for each in tensors((24, 32), (32,), (32, 32), dtype=torch.half)
    )
    assert compiled(residual, x, weight, matrix, tolerance=0.02, then=then)[0] == ["norm"]
    assert compiled(lambda x: x.float().softmax(-1).half().mul_(2), x, tolerance=0.02, then=then)[0] == ["softmax"]


def test_a_nested_tensor_is_left_alone(registry, capsys):
    registry.stock("norm")
    rows, (weight,) = torch.nested.nested_tensor(tensors((10, 32), (14, 32)), layout=torch.jagged), tensors((32,))
    torch.testing.assert_close(fast(lambda x: (x * weight).sin())(rows).values(), (rows * weight).sin().values())
    assert "none of the registry's" in capsys.readouterr().out


def test_a_number_that_changes_takes_no_compile_for_each_value(registry):
    def annealed(x, weight, epsilon):
        return weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + epsilon)

    registry.stock("norm")
    version, given = fast(annealed), tensors((24, 32), (32,))
    for step in range(1, 5):
        with torch.compiler.set_stance("fail_on_recompile" if step > 2 else "default"):
            torch.testing.assert_close(version(*given, step / 8), annealed(*given, step / 8))


def test_a_default_epsilon_is_the_models_own(registry, compiled):
    formula = "F.layer_norm(x, w.shape, w, eps=eps)"
    registry.add(replace(ENTRIES["norm"], definition=entry("", "", formula, {"x": [], "w": []}, {"eps": 1}).definition))
    assert "1 × norm" in compiled(lambda x, weight: F.layer_norm(x, (32,), weight), *tensors((24, 32), (32,)))[1]


def test_the_kernel_that_came_nearest_is_the_one_that_is_named(registry, compiled):
    (slow,) = registry.stock("norm", kernel_us=900).read().measurements
    for number in range(6):
        registry.add(other := replace(ENTRIES["norm"], kernel=f"norm{number}"))
        registry.add(replace(slow, entry=other.digest, kernel=Cost(200 + (number - 3) ** 2, 0, 100)))
    assert "keeps Inductor over norm3-" in compiled(norm, *tensors((24, 32), (32,)))[1]


def test_a_kernel_that_gives_no_gradient_is_refused_in_words():
    its = replace(ENTRIES["gate"], sources={"toy.ops.op": GATE.replace("b.copy_(for_b)", "None")})
    with pytest.raises(UnfitError, match="no gradient for `b`"):
        learn_layout(its, Shape({"rows": 24, "width": 32}, ["float32"] * 2, [True] * 2), "cpu")


def test_a_loss_that_keeps_its_count_of_labels_for_backward_is_refused():
    counting = LOSS.replace(
        "        slopes = logits", "        ctx.count = counted.sum().item()\n        slopes = logits"
    )
    shape = Shape({"rows": 24, "width": 32, "like_50": 50}, ["float32", "float32", "int64"], [True, True, False])
    with pytest.raises(UnfitError, match="something of its data"):
        learn_layout(replace(ENTRIES["loss"], sources={"toy.ops.op": counting}), shape, "cpu")


def test_a_registry_that_is_not_there_is_an_error(registry, compiled, tmp_path):
    with pytest.raises(Exception, match="is no folder"):
        compiled(norm, *tensors((24, 32), (32,)), registry=tmp_path / "mistyped")
