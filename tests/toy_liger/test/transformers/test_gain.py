import pytest
import torch

from liger_kernel.ops.gain import GainFunction
from liger_kernel.utils import infer_device


@pytest.mark.parametrize("rows, width", [(4, 8), (7, 33)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_matches_pytorch(rows, width, dtype):
    x = torch.randn(rows, width, dtype=dtype, device=infer_device(), requires_grad=True)
    w = torch.randn(width, dtype=dtype, device=infer_device(), requires_grad=True)
    ours, theirs = GainFunction.apply(x, w), x * w
    torch.testing.assert_close(ours, theirs)
    gradients = [torch.autograd.grad(y.sum(), [x, w]) for y in (ours, theirs)]
    torch.testing.assert_close(*gradients)
