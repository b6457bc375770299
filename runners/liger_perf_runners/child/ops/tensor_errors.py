"""How far a tensor is from its reference."""

from collections.abc import Iterator

import torch

from liger_perf_workflows.lab.experiments import Errors

# A row far smaller than its neighbours has lost its digits to cancellation, in the original too.
_SMALLEST_ROW = 0.25
_ELEMENTS_AT_ONCE = 2**27


def errors(value: torch.Tensor, reference: torch.Tensor) -> Errors:
    """Over the elements that are finite in both: the others are compared by `same_non_finite`.

    A very large tensor is taken in parts, and its worst part counts.
    """
    nothing = Errors(mean=0, worst_row=0, worst_element=0)
    return widest([nothing, *(_errors(*pair) for pair in _parts(value, reference))])


def widest(several: list[Errors]) -> Errors:
    return Errors(**{measure: max(getattr(each, measure) for each in several) for measure in Errors.model_fields})


def same_non_finite(value: torch.Tensor, original: torch.Tensor) -> bool:
    for part, wanted in _parts(value, original):
        odd = ~(part.isfinite() & wanted.isfinite())
        if odd.any() and not torch.allclose(part[odd], wanted[odd], equal_nan=True):
            return False
    return True


def spoils_the_same_rows(value: torch.Tensor, original: torch.Tensor) -> bool:
    """Whether the rows with a NaN or an infinity are the same, wherever in them these are."""
    first, second = (~each.isfinite() for each in (value, original))
    return torch.equal(first.any(-1), second.any(-1)) if value.dim() > 1 else torch.equal(first, second)


def count_non_finite(value: torch.Tensor) -> int:
    return sum(int((~part.isfinite()).sum()) for (part,) in _parts(value))


def _parts(*tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    if not tensors[0].numel():
        return
    width = tensors[0].shape[-1] if tensors[0].dim() else 1
    widest_dtype = torch.float64 if torch.float64 in (each.dtype for each in tensors) else torch.float32
    split = [each.reshape(-1, width).split(max(_ELEMENTS_AT_ONCE // width, 1)) for each in tensors]
    for parts in zip(*split, strict=True):
        yield tuple(
            torch.view_as_real(each).flatten(1) if each.is_complex() else each.to(widest_dtype) for each in parts
        )


def _errors(value: torch.Tensor, reference: torch.Tensor) -> Errors:
    finite = value.isfinite() & reference.isfinite()
    reference = reference.where(finite, 0)
    # Scaled, so that squares of very large or very small values stay in range.
    scale = max(reference.abs().max().item() or 1.0, torch.finfo(torch.float32).tiny)
    distance = (value.where(finite, 0) - reference).abs_().div_(scale)
    size = reference.abs_().div_(scale)
    width = value.shape[1]
    row_distance, row_size = (torch.linalg.vector_norm(each, dim=1) / width**0.5 for each in (distance, size))
    typical = row_size.square().mean().sqrt().item() or 1.0
    row_size = row_size.clamp(min=_SMALLEST_ROW * typical)
    return Errors(
        mean=row_distance.square().mean().sqrt().item() / typical,
        worst_row=(row_distance / row_size).max().item(),
        worst_element=distance.div_(torch.maximum(size, row_size[:, None])).max().item(),
    )
