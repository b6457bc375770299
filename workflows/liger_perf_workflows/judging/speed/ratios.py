"""Ratios of original to variant, with intervals. Above 1 is better."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from liger_perf_workflows.lab.readings import Measurement, Reading
from liger_perf_workflows.options.kernel_requests import Goal, SearchRequest
from liger_perf_workflows.request import Pass

_CONFIDENCE = 0.95
# Dropped from each end: an interrupted sample says nothing about the code.
_TRIMMED = 0.2
# A difference under this is no reason to prefer either version.
INDIFFERENCE = 0.01
# Two copies of the same code differ by about 0.2 µs on an H100, however many rounds they run. This is twice that.
_BIAS_US = 0.4
# Host times are noisier than GPU times.
_CLEAR_ON_THE_HOST = 1.03


@dataclass(frozen=True)
class Ratio:
    log: float = 0.0
    margin: float = 0.0

    @property
    def value(self) -> float:
        return math.exp(self.log)

    @property
    def low(self) -> float:
        return math.exp(self.log - self.margin)

    @property
    def high(self) -> float:
        return math.exp(self.log + self.margin)

    @property
    def worse_by(self) -> float:
        return 1 / self.value - 1

    @property
    def verdict(self) -> str:
        if abs(self.log) > max(self.margin, INDIFFERENCE):
            return "faster" if self.log > 0 else "slower"
        return "same" if self.margin <= INDIFFERENCE else "can't tell"

    def __mul__(self, other: "Ratio") -> "Ratio":
        return Ratio(self.log + other.log, self.margin + other.margin)


def paired(
    original: Sequence[float], variant: Sequence[float], comparisons: int = 1, trimmed: float = _TRIMMED
) -> Ratio:
    """The trimmed mean of each round's log ratio, with Yuen's interval.

    The intervals of that many `comparisons` all hold at once (Bonferroni).
    """
    from scipy.special import stdtrit  # Late: the bot should start without it.

    # A pass with no GPU work takes no time in either version.
    logs = np.sort(np.log(np.maximum(original, 1e-3) / np.maximum(variant, 1e-3)))
    cut = int(len(logs) * trimmed)
    kept = logs[cut : len(logs) - cut]
    if len(kept) < 2:
        return Ratio(float(kept.mean()))
    variance = np.clip(logs, kept[0], kept[-1]).var(ddof=1) * (len(logs) - 1) / (len(kept) * (len(kept) - 1))
    quantile = stdtrit(len(kept) - 1, 1 - (1 - _CONFIDENCE) / (2 * comparisons))
    return Ratio(float(kept.mean()), float(quantile * math.sqrt(variance)))


def geometric_mean(ratios: Iterable[Ratio]) -> Ratio:
    # Margins are averaged, not shrunk: the shapes of one run may share a bias.
    ratios = list(ratios)
    return Ratio(fmean(ratio.log for ratio in ratios), fmean(ratio.margin for ratio in ratios))


def speedup(measurement: Measurement, which: Pass, comparisons: int = 1) -> Ratio:
    original, control, variant = (each.costs(which) for each in _versions(measurement))
    us = measurement.original.cost(which) if measurement.original.timed else 0
    return _controlled(original, control, variant, comparisons, _BIAS_US / us if us else 0)


def call_speedup(measurement: Measurement) -> Ratio:
    if not (measurement.original.timed and measurement.original.host_us):
        return Ratio()
    original, control, variant = (each.call_us() for each in _versions(measurement))
    return _controlled(original, control, variant)


def host_gain(measurement: Measurement) -> Ratio:
    """What a call gains where the op is bound by the host. No gain unless it is a clear one."""
    ratio = call_speedup(measurement) if measurement.original.is_host_bound else Ratio()
    return ratio if ratio.low > _CLEAR_ON_THE_HOST else Ratio()


def step_speedup(measurement: Measurement, which: Pass) -> Ratio:
    """A training step waits for the GPU or for the host, so the larger gain counts, less any loss of GPU time."""
    on_the_gpu = speedup(measurement, which)
    if which is not Pass.FULL or not (on_the_host := host_gain(measurement)).log:
        return on_the_gpu
    return max(on_the_gpu, Ratio(on_the_host.log + min(on_the_gpu.log, 0), on_the_host.margin), key=lambda its: its.low)


def memory_saving(measurement: Measurement) -> Ratio:
    return Ratio(math.log(measurement.original.peak_bytes / measurement.variant.peak_bytes))


def kept_growth(measurement: Measurement) -> float:
    """As a share of the original's peak, so that one limit serves both."""
    return measurement.extra_kept_bytes / measurement.original.peak_bytes


def traffic_saving(measurement: Measurement) -> Ratio:
    return Ratio(math.log(max(measurement.original.bytes_moved(), 1) / max(measurement.variant.bytes_moved(), 1)))


def gain(measurement: Measurement, request: SearchRequest) -> Ratio:
    """The goal's own figure. Under `balanced`, speed bought with memory has to pay for it."""
    time, memory = step_speedup(measurement, request.scope.timed_pass), memory_saving(measurement)
    return {Goal.SPEED: time, Goal.MEMORY: memory, Goal.BALANCED: time * memory}[request.goal]


def _versions(measurement: Measurement) -> tuple[Reading, Reading, Reading]:
    return measurement.original, measurement.control, measurement.variant


def _controlled(
    original: list[float], control: list[float], variant: list[float], comparisons: int = 1, least_bias: float = 0
) -> Ratio:
    """The control shows one draw of the bias, which can be near zero by luck."""
    ratio = paired(original, variant, comparisons)
    return Ratio(ratio.log, ratio.margin + max(abs(paired(original, control).log), least_bias))
