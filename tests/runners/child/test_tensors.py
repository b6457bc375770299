import pytest
import torch

from liger_perf_runners.child.ops.tensors import make_arguments, record_case
from liger_perf_workflows.cases.size_relations import learn_ties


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


def stretched_to(rows, make_indices):
    calls = [record_case("Op", (torch.randn(each, 16), make_indices(each)), "test") for each in (40, 200, 20_000)]
    ties = learn_ties(calls[0].outline, [call.outline for call in calls])
    return [make_arguments(call.model_copy(update={"ties": ties}).resized(rows=rows), "cpu")[1] for call in calls]


@pytest.mark.parametrize("rows", [1, 3, 41, 70_001])
def test_a_permutation_of_the_rows_stays_one(rows):
    assert all(torch.equal(each.sort().values, torch.arange(rows)) for each in stretched_to(rows, torch.randperm))


@pytest.mark.parametrize("rows", [1, 3, 41, 70_001])
def test_offsets_stay_in_order_from_the_first_row_to_past_the_last(rows):
    for offsets in stretched_to(rows, lambda each: torch.tensor([0, 3, 3, each // 2, each], dtype=torch.int32)):
        assert (offsets[0], offsets[-1], offsets.diff().min() >= 0) == (0, rows, True)
