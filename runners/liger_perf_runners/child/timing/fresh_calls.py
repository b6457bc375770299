"""Timed calls that each get values of their own, and whose results are checked afterwards."""

import random
from dataclasses import dataclass, field

import torch

from liger_perf_runners.child.ops.calls import Call, Inputs
from liger_perf_runners.child.ops.tensor_errors import errors, same_non_finite
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.exact_division import dividing_exactly

# In runs of neighbours, since one element of a row far larger than the others may be all cancellation.
_SAMPLED, _RUN = 4096, 16
_CALLS_CHECKED = 3
# Verification has weighed the fine errors. This only looks for work left undone.
_GROSS = 0.25


@dataclass
class _SampledCall(Call):
    samples: list[torch.Tensor] = field(default_factory=list)

    def after_timed_pass(self) -> None:
        # A small gradient can be mostly cancellation.
        gradients = [each for each in self.gradients if each is not None and each.numel() >= _SAMPLED]
        for tensor in gradients if self.gradients else self.outputs:
            flat = tensor.detach().reshape(-1)
            self.samples.append(flat.unfold(0, min(_RUN, len(flat)), (len(flat) // _SAMPLED) | 1).clone())


class FreshCalls:
    """A contender. Each call turns the main tensor's rows by another step, which keeps their values valid."""

    def __init__(self, inputs: Inputs, version: Version) -> None:
        self._inputs, self._version = inputs, version
        self._made: list[tuple[int, list[torch.Tensor]]] = []

    def __call__(self) -> Call:
        call = self._turned(self._version, step := random.randrange(self._inputs.case.width))
        self._made.append((step, call.samples))
        return call

    def agree_with(self, original: Version) -> bool:
        checked = random.sample(self._made, min(_CALLS_CHECKED, len(self._made)))
        doubted = [each for each in checked if not self._agrees(original, *each)]
        with dividing_exactly():
            return all(self._agrees(original, *each) for each in doubted)

    def _agrees(self, original: Version, step: int, samples: list[torch.Tensor]) -> bool:
        again = self._turned(original, step)
        for each_pass in (again.forward, again.backward):
            each_pass()
            again.after_timed_pass()
        if [each.shape for each in samples] != [each.shape for each in again.samples]:
            return False
        pairs = zip(samples, again.samples, strict=True)
        return all(same_non_finite(got, wanted) and errors(got, wanted).mean < _GROSS for got, wanted in pairs)

    def _turned(self, version: Version, step: int) -> _SampledCall:
        call, main = self._inputs.call(version), self._inputs.case.outline.main
        if step:
            values, target = self._inputs.args[main], call.args[main].detach()
            target[..., :step], target[..., step:] = values[..., -step:], values[..., :-step]
        return _SampledCall(call.op, call.args, call.upstream, call.leaves)
