"""How far a tensor is from its reference."""

import torch

from liger_perf_workflows.experiments import Errors

# A row far smaller than its neighbours has lost its digits to cancellation, in the original too.
_SMALLEST_ROW = 0.25


def errors(value: torch.Tensor, reference: torch.Tensor) -> Errors:
    """Over the elements that are finite in both: the others are compared by `same_non_finite`."""
    if not value.numel():
        return Errors(mean=0, worst_row=0, worst_element=0)
    width = value.shape[-1] if value.dim() else 1
    value, reference = value.float().reshape(-1, width), reference.float().reshape(-1, width)
    finite = value.isfinite() & reference.isfinite()
    reference = reference.where(finite, 0)
    # Scaled, so that squares of very large or very small values stay in range.
    scale = reference.abs().max().item() or 1.0
    distance = (value.where(finite, 0) - reference).abs_().div_(scale)
    size = reference.abs_().div_(scale)
    row_distance, row_size = (torch.linalg.vector_norm(each, dim=1) / width**0.5 for each in (distance, size))
    typical = row_size.square().mean().sqrt().item() or 1.0
    row_size = row_size.clamp(min=_SMALLEST_ROW * typical)
    return Errors(
        mean=row_distance.square().mean().sqrt().item() / typical,
        worst_row=(row_distance / row_size).max().item(),
        worst_element=distance.div_(torch.maximum(size, row_size[:, None])).max().item(),
    )


def same_non_finite(value: torch.Tensor, original: torch.Tensor) -> bool:
    odd = ~(value.isfinite() & original.isfinite())
    return not odd.any() or torch.allclose(value[odd], original[odd], equal_nan=True)
