import math

import pytest
import torch

from liger_perf_runners.child.model_parts.other_settings import _changes
from liger_perf_runners.child.models.resizing import tiny, with_layers
from liger_perf_runners.child.models.routes import fixed_routes
from liger_perf_runners.child.models.sketches import sketch_of
from liger_perf_runners.child.timing.timer import between_markers
from liger_perf_runners.child.training.longest import search


@pytest.mark.parametrize("most", [2100, 5000, 23000, 90000])
@pytest.mark.parametrize("power", [1, 2])
def test_the_longest_sequence_is_one_that_ran_and_is_near_one_that_did_not(most, power):
    tried = []

    def share_of_memory(length):
        tried.append(length)
        return 0.2 + 0.75 * (length / most) ** power if length <= most else None

    found = search(share_of_memory, 2048, 2**17, lambda: True)
    assert found.fits <= most < found.fails <= max(1.06 * found.fits, found.fits + 128)
    assert {found.fits, found.fails} <= set(tried) and len(tried) <= 9


def test_the_search_ends_at_the_models_own_limit():
    assert search(lambda length: 0.1, 2048, 8000, lambda: True).model_dump() == {"fits": 8000, "fails": None}
    assert search(lambda length: None, 2048, 8000, lambda: True).model_dump() == {"fits": 0, "fails": 2048}


def test_a_sketch_keeps_distances_and_sees_a_single_element():
    torch.manual_seed(0)
    one, other = torch.randn(500, 122), torch.randn(500, 122)
    assert math.dist(sketch_of(one), sketch_of(other)) == pytest.approx(float(one.dist(other)), rel=0.3)
    other.copy_(one)[77, 5] += 3
    assert math.dist(sketch_of(one), sketch_of(other)) == pytest.approx(3, rel=1e-3)


def test_a_tiny_config_keeps_each_kind_of_layer_and_the_size_of_a_head():
    kinds = ["local", "local", "local", "full"] * 3
    settings = {"num_hidden_layers": 12, "layer_types": kinds, "hidden_size": 4096, "num_attention_heads": 32}
    small = tiny(settings | {"num_key_value_heads": 8, "head_dim": 128, "pad_token_id": 128000, "vocab_size": 128256})
    assert (small["layer_types"], small["hidden_size"], small["head_dim"]) == (["local", "full"], 256, 128)
    assert small["pad_token_id"] < small["vocab_size"] and small["num_key_value_heads"] == 1
    assert tiny(settings | {"is_llama_config": True})["is_llama_config"] is True
    assert with_layers(settings, list(range(16)))["layer_types"] == kinds + kinds[:4]


def test_fixed_routes_are_the_same_for_any_scores_and_avoid_masked_ones():
    one, other = torch.randn(2, 18, 4).index_fill(2, torch.tensor(1), -torch.inf)
    with fixed_routes():
        (values, chosen), again = torch.topk(one, k=2, dim=-1), other.half().topk(2).indices
    assert torch.equal(chosen, again) and torch.equal(values, one.gather(1, chosen))
    assert set(chosen.flatten().tolist()) == {0, 2, 3} and torch.equal(one.topk(1).values[:, 0], one.amax(1))


def test_each_kind_of_layer_gets_another_share_rotated():
    config = {"rope_parameters": {"full": {"rope_theta": 1e4}, "local": None}}
    assert dict(_changes(config, []))["rope_parameters"]["full"]["partial_rotary_factor"] == 0.5


def test_gpu_time_goes_to_the_stretch_that_launched_it():
    records = [("before", 9), ("spin_kernel", 1), ("a", 2), ("b", 3), ("spin_kernel", 1), ("spin_kernel", 1), ("c", 4)]
    assert between_markers(records) == [5, 0, 4]
