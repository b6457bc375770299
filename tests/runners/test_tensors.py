import pytest
import torch

from liger_perf_runners.worker.tensors import make_arguments, record_case


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def drawn_like(*args, rows=None):
    return make_arguments(record_case("Op", args, "script").resized(rows=rows), "cpu")


@pytest.mark.parametrize(("choices", "chosen"), [(5000, 128), (8, 8), (8, 2)])
def test_top_k_indices_never_repeat_within_a_row(choices, chosen):
    indices = torch.rand(40, choices).topk(chosen).indices.int()
    _, drawn = drawn_like(torch.randn(40, 6000), indices, rows=300)
    assert (drawn.shape, drawn.dtype) == ((300, chosen), torch.int32)
    assert {len(set(row)) for row in drawn.tolist()} == {chosen}
    assert indices.min() <= drawn.min() and drawn.max() <= indices.max()
    assert len(drawn.unique(dim=0)) > 4


def test_labels_that_repeat_keep_their_values():
    _, drawn = drawn_like(torch.randn(40, 6000), torch.tensor([3, 3, 900]).repeat(40, 1))
    assert set(drawn.flatten().tolist()) == {3, 900}


def test_weights_from_0_to_1_give_logits_that_16_bits_can_hold():
    x, weight = drawn_like(torch.rand(8, 1024).bfloat16(), torch.rand(256, 1024).bfloat16())
    logits = x.float() @ weight.float().T
    assert logits.abs().max() < 5 and logits.std() > 0.25 and x.min() >= 0


@pytest.mark.parametrize(
    ("shape", "dtype", "size"),
    [((256, 1024), torch.float32, 1), ((4, 1024), torch.bfloat16, 1), ((256, 1024), torch.bfloat16, 0.05)],
    ids=["fp32", "a scale for each member of the batch", "small already"],
)
def test_other_weights_keep_their_values(shape, dtype, size):
    _, weight = drawn_like(torch.rand(8, 1024).to(dtype), (size * torch.rand(shape)).to(dtype))
    assert weight.float().mean() == pytest.approx(size / 2, rel=0.05)
