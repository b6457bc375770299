"""The definitions that decide between two commits, against transformers' own functions."""

import pytest
import torch

from liger_perf_workflows.liger.known_ops import KNOWN_OPS


def defined(op):
    return eval(f"({KNOWN_OPS.functions[op]})", {"torch": torch})


@pytest.fixture(params=[1, 2], ids=["one table", "a table for each sequence"])
def angles(request):
    torch.manual_seed(0)
    return torch.randn(request.param, 5, 4)


def test_rope_turns_the_halves_of_a_head(angles):
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

    args = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 5, 8), angles.repeat(1, 1, 2).cos(), angles.repeat(1, 1, 2).sin()
    torch.testing.assert_close(defined("LigerRopeFunction")(*args), apply_rotary_pos_emb(*args))


@pytest.mark.parametrize("form", [torch.clone, torch.view_as_real])
def test_llama4s_rope_turns_neighbours(angles, form):
    from transformers.models.llama4.modeling_llama4 import apply_rotary_emb

    q, k, table = torch.randn(2, 5, 4, 8), torch.randn(2, 5, 2, 8), torch.polar(torch.ones_like(angles), angles)
    torch.testing.assert_close(defined("LigerLlama4RopeFunction")(q, k, form(table)), apply_rotary_emb(q, k, table))
