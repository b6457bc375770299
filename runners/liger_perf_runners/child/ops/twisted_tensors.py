"""The twists that only real tensors can show: unusual values in chosen places, and layouts in memory."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.cases.twist import Twist
from liger_perf_workflows.judging.stress.twists import ignored_label, labels_of

# The other classes then share a thousandth of the probability, which 16 bits can't tell from none beside 1.
_MARGIN = 7.0
_LEVELS = 3

# For each sliced tensor of floats, the whole one, which is NaN everywhere else.
CUT_FROM: Any = WeakTensorKeyDictionary()


def with_twisted_values(args: list[Any], case: Case) -> list[Any]:
    if not case.twists or not case.main.elements:
        return args
    values = _Values(args, case)
    changes: dict[Twist, Callable[[], None]] = {
        Twist.ZEROS: values.zero_some,
        Twist.TIES: values.make_ties,
        Twist.MASKED_START: values.mask_start,
        Twist.CONFIDENT: lambda: values.make_confident(right=True),
        Twist.MISTAKEN: lambda: values.make_confident(right=False),
        Twist.SOME_IGNORED: lambda: values.ignore(every=3),
        Twist.ALL_IGNORED: lambda: values.ignore(every=1),
    }
    for twist in (each for each in changes if case.has(each)):
        changes[twist]()
    for detail in case.details(Twist.MINUS_INFINITY):
        values.mask_columns([args[int(detail)]] if detail else values.like_main)
    for detail in case.details(Twist.NAN):
        poison(args[int(detail)] if detail else values.main, math.nan)
    return args


def poison(tensor: torch.Tensor, value: float) -> None:
    """One element, in the middle."""
    if tensor.is_floating_point() and tensor.numel():
        tensor[tuple(size // 2 for size in tensor.shape)] = value


def laid_out(args: list[Any], case: Case) -> list[Any]:
    """The same values, placed in memory as the twists ask."""
    chosen = [int(detail) for detail in case.details(Twist.SLICED)]
    args = [sliced(arg) if index in chosen else arg for index, arg in enumerate(args)]
    return list(map(transposed, args)) if case.has(Twist.TRANSPOSED) else args


def sliced(tensor: torch.Tensor) -> torch.Tensor:
    """A matrix is cut from the middle of longer rows, and a vector is every other element."""
    if not tensor.dim():
        return tensor
    width = tensor.shape[-1]
    whole = tensor.new_full((*tensor.shape[:-1], 2 * width + 1), math.nan if tensor.is_floating_point() else 0)
    part = (whole[..., 1 : width + 1] if tensor.dim() > 1 else whole[1::2]).copy_(tensor).detach()
    if part.is_floating_point():
        CUT_FROM[part] = whole
    return part


def transposed(value: Any) -> Any:
    return value.mT.contiguous().mT if torch.is_tensor(value) and value.dim() > 1 else value


class _Values:
    def __init__(self, args: list[Any], case: Case) -> None:
        self._case, self._floats = case, [args[index] for index in case.floats]
        self.main: torch.Tensor = args[case.outline.main]
        self.like_main = [each for each in self._floats if each.shape == self.main.shape and each.dim()]
        self._labels: torch.Tensor | None = None if (place := labels_of(case)) is None else args[place]

    def ignore(self, every: int) -> None:
        if self._labels is not None and (ignored := ignored_label(self._case)) is not None:
            self._labels[self._positions(self._labels) % every == every // 2] = ignored

    def zero_some(self) -> None:
        """A whole row too, as padding makes it. The labels get the first and the last class."""
        for number, tensor in enumerate(each for each in self._floats if each.numel() > 1):
            position = self._positions(tensor)
            tensor[(position % 4 == 0) | (position % 5 == number % 5)] = 0
        for tensor in (each for each in self.like_main if each.numel() > each.shape[-1]):
            tensor[(0,) * (tensor.dim() - 1)] = 0
        if self._labels is not None and self._labels.numel() > 2:
            position = self._positions(self._labels)
            self._labels[position == 1] = 0
            if self._classes_are_columns():
                self._labels[position == 2] = self._case.width - 1

    def make_ties(self) -> None:
        """Within a row, its maximum included, and between tensors of one shape."""
        for tensor in self.like_main:
            levels = tensor[(0,) * (tensor.dim() - 1)][: _LEVELS * 16].sort().values
            levels = levels[torch.linspace(0, len(levels) - 1, _LEVELS, device=tensor.device).long()]
            tensor.copy_(levels[(tensor[..., None] >= levels[1:]).sum(-1)])
        for tensor in self.like_main[1:]:
            tensor[..., ::2] = self.like_main[0][..., ::2]

    def mask_columns(self, tensors: list[torch.Tensor]) -> None:
        """As a vocabulary is masked: never at a label."""
        for tensor in (each for each in tensors if each.dim()):
            columns = torch.arange(tensor.shape[-1], device=tensor.device)
            is_masked = columns % 3 == 1
            if self._labels is not None:
                is_masked &= ~torch.isin(columns, self._labels)
            tensor[..., is_masked] = -math.inf

    def mask_start(self) -> None:
        for tensor in self.like_main:
            tensor[(0,) * (tensor.dim() - 1)][: self._case.width * 3 // 5] = -math.inf
        if self._labels is not None and self._classes_are_columns():
            self._labels[(0,) * self._labels.dim()] = self._case.width - 1

    def make_confident(self, right: bool) -> None:
        """Each row gets one class that stands far out: its label's or another's, or the same as in other tensors."""
        if not self.like_main:
            return
        weight = self._classifier()
        classes = self._case.width if weight is None else len(weight)
        peaks = self._positions(self.main[..., 0]) * 7 % classes
        if self._labels is not None and (weight is not None or self._classes_are_columns()):
            peaks[tuple(map(slice, self._labels.shape))] = self._labels.clamp(0, classes - 1)
        for number, tensor in enumerate(self.like_main):
            its = peaks if right or number else (peaks + 1) % classes
            if weight is None:
                _raise_peaks(tensor, its)
            else:
                direction = weight[its].float()
                height = _MARGIN + math.log(classes)
                tensor.copy_(direction * height / direction.square().sum(-1, keepdim=True).clamp(min=1e-12))

    def _classes_are_columns(self) -> bool:
        return self._labels is not None and self._classifier() is None and int(self._labels.max()) < self._case.width

    def _classifier(self) -> torch.Tensor | None:
        """The weight that makes logits of the main tensor, with a row for each label."""
        if self._labels is None:
            return None
        matrices = (each for each in self._floats if each.dim() == 2 and each.shape != self.main.shape)
        fitting = (each for each in matrices if each.shape[1] == self._case.width and len(each) > self._labels.max())
        return next(fitting, None)

    @staticmethod
    def _positions(tensor: torch.Tensor) -> torch.Tensor:
        return torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape)


def _raise_peaks(tensor: torch.Tensor, peaks: torch.Tensor) -> None:
    """Probabilities and their logarithms stay what they are."""
    is_log, is_probability = bool(tensor.max() <= 0), bool(tensor.min() >= 0 and tensor.float().sum(-1).mean() < 2)
    logits = tensor.float().clamp(min=1e-30).log() if is_probability else tensor.float()
    logits = logits.scatter(-1, peaks[..., None], logits.logsumexp(-1, keepdim=True) + _MARGIN)
    tensor.copy_(logits.softmax(-1) if is_probability else logits.log_softmax(-1) if is_log else logits)
