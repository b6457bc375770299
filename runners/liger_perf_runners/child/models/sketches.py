"""A tensor in a few numbers, so that the gradients of two processes can be compared."""

import torch

from liger_perf_workflows.lab.model_experiments import Sketch

# A prime, so that no column of a matrix falls into one bucket.
_BUCKETS = 61
_AT_A_TIME = _BUCKETS * 2**18


def sketch_of(tensor: torch.Tensor) -> Sketch:
    """Every element counts, where a sample would miss a fault in one row."""
    generator = torch.Generator(tensor.device).manual_seed(tensor.numel())
    sums = torch.zeros(_BUCKETS, dtype=torch.float64, device=tensor.device)
    for part in tensor.detach().reshape(-1).split(_AT_A_TIME):
        signs = 2 * torch.randint(2, part.shape, generator=generator, device=tensor.device, dtype=torch.int8) - 1
        sums += torch.nn.functional.pad(part.double() * signs, (0, -len(part) % _BUCKETS)).view(-1, _BUCKETS).sum(0)
    return sums[: tensor.numel()].tolist()
