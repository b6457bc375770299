import pytest
import torch

from liger_perf_runners.child.toolchain.shapes_only import KnownSizesOnly, ShapesOnly
from liger_perf_workflows.record import Refusal


def test_a_size_that_a_skipped_launch_would_write_is_small_and_not_zero():
    with ShapesOnly():
        offsets = torch.empty(64, dtype=torch.int32)
        assert offsets.tolist() == torch.empty_like(offsets).tolist() == [1] * 64


@pytest.mark.parametrize("size", [lambda counts: counts[-1], torch.sum, lambda counts: counts.cumsum(0).max() + 1])
def test_counting_refuses_such_a_size(size):
    with KnownSizesOnly(), pytest.raises(Refusal, match="computes a size"):
        size(torch.empty(4, dtype=torch.int32)).item()


def test_one_that_pytorch_wrote_is_read():
    with KnownSizesOnly():
        offsets = torch.empty(4, dtype=torch.int64)
        torch.cumsum(torch.full((4,), 2), 0, out=offsets)
        assert offsets[-1].item() == 8
