from unittest import mock

import pytest
import torch
from liger_kernel.ops.energy import EnergyFunction
from liger_kernel.utils import infer_device


@pytest.mark.parametrize("rows, width, classes", [(20, 8, 12), (7, 33, 50)])
def test_matches_pytorch(rows, width, classes):
    x, weight = (torch.randn(each, width, device=infer_device(), requires_grad=True) for each in (rows, classes))
    torch.testing.assert_close(EnergyFunction.apply(x, weight), (x @ weight.t()).square().sum() / 2)


def test_works_in_chunks():
    with mock.patch.object(torch, "mm", wraps=torch.mm) as product:
        test_matches_pytorch(20, 8, 12)
    assert product.call_count == 3
