"""GPU time from kernel activity records, which stay right when an op synchronizes or the host is slow."""

import gc
import random
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median
from typing import Any, TypeVar

import torch
from torch.profiler import ProfilerActivity, profile

from liger_perf_runners.child.ops.calls import Contender
from liger_perf_runners.child.timing.throttling import throttle_reasons
from liger_perf_runners.child.toolchain import torch_internals
from liger_perf_workflows.lab.protocol import CannotTime
from liger_perf_workflows.lab.readings import Activity
from liger_perf_workflows.request import Pass

K = TypeVar("K", bound=Hashable)

# The name of the tiny kernel. No op uses it, so it can mark where a pass starts and ends.
_MARKER = "spin_kernel"
_SHARED = "Another process keeps using the GPU, so times taken now would be wrong."
_ATTEMPTS = 4
_INTERRUPTED = 5
# An idle GPU finishes a tiny kernel within tens of microseconds. A shared one first ends the other's time slice.
_SHARED_ABOVE_SECONDS = 0.0005
_PROBES = 7
_SECONDS_PER_ROUND = 0.025
# The profiler drops records that its clock puts outside the session.
_MARGIN_SECONDS = 0.005

# Microseconds by kernel name.
Span = dict[str, float]
# A kernel's name and its microseconds.
ActivityRecord = tuple[str, float]


@dataclass
class Samples:
    spans: dict[Pass, list[Span]] = field(default_factory=lambda: {Pass.FORWARD: [], Pass.BACKWARD: []})
    throttled: set[str] = field(default_factory=set)

    def __add__(self, other: "Samples") -> "Samples":
        spans = {which: its + other.spans[which] for which, its in self.spans.items()}
        return Samples(spans, self.throttled | other.throttled)

    def totals(self, which: Pass) -> list[float]:
        return [round(sum(span.values()), 3) for span in self.spans[which]]

    def activities(self) -> list[Activity]:
        return [
            Activity(name=name[:200], in_pass=which, us=median(span.get(name, 0) for span in spans))
            for which, spans in self.spans.items()
            for name in spans[0]
        ]


S = TypeVar("S", Samples, list[float])


def time_on_gpu(contenders: Mapping[K, Contender], rounds: int) -> dict[K, Samples]:
    """Each pass starts with a cold L2. Every round runs each contender once, in shuffled order."""
    order = _shuffled(list(contenders), rounds)
    for _ in range(_ATTEMPTS):
        records, throttled = _record([contenders[name] for name in order])
        spans, flushes_us = split_at_markers(records)
        if len(spans) != 2 * len(order):
            trouble = f"The profiler kept losing records ({len(spans)} of {2 * len(order)} passes). Is CUPTI in use?"
        elif was_interrupted(flushes_us) or wait_for_the_gpu() > _SHARED_ABOVE_SECONDS:
            trouble = _SHARED
        else:
            samples = {name: Samples(throttled=throttled) for name in contenders}
            for name, forward, backward in zip(order, spans[::2], spans[1::2], strict=True):
                samples[name].spans[Pass.FORWARD].append(forward)
                samples[name].spans[Pass.BACKWARD].append(backward)
            return samples
    raise CannotTime(trouble)


def sample_until(
    sample: Callable[[int], dict[K, S]],
    rounds: int,
    is_sure: Callable[[dict[K, S]], bool],
    may_stop: Callable[[dict[K, S]], bool] = lambda _: True,
) -> dict[K, S]:
    """Adds `rounds` at a time until it is sure, or the time that these rounds deserve is spent and it may stop."""
    deadline = time.monotonic() + rounds * _SECONDS_PER_ROUND
    samples = sample(rounds)
    while not is_sure(samples) and (time.monotonic() < deadline or not may_stop(samples)):
        samples = {name: samples[name] + more for name, more in sample(rounds).items()}
    return samples


def time_on_host(contenders: Mapping[K, Contender], rounds: int, seconds: float, fewest: int) -> dict[K, list[float]]:
    """How long forward and backward keep the caller, without waiting for the GPU afterwards."""
    samples: dict[K, list[float]] = {name: [] for name in contenders}
    deadline = time.monotonic() + seconds
    gc.disable()
    try:
        # Waking autograd's thread is paid once a training step, not once an op, and it is most of the noise.
        with torch.autograd.set_multithreading_enabled(False):
            for name in _shuffled(list(contenders), rounds):
                call = contenders[name]()
                torch.cuda.synchronize()
                start = time.perf_counter()
                call.run()
                samples[name].append(round((time.perf_counter() - start) * 1e6, 1))
                del call
                # Only at the end of a round, since samples are compared in pairs.
                taken = set(map(len, samples.values()))
                if time.monotonic() > deadline and len(taken) == 1 and taken.pop() >= fewest:
                    break
    finally:
        gc.enable()
    return samples


def split_at_markers(records: list[ActivityRecord]) -> tuple[list[Span], list[float]]:
    """The kernels between each pair of markers, and the time of the L2 flush in front of each pair."""
    spans: list[Span] = []
    flushes_us: list[float] = []
    current: Span | None = None
    previous_us = 0.0
    for name, us in records:
        if _MARKER not in name:
            previous_us = us
            if current is not None:
                current[name] += us
        elif current is None:
            current = defaultdict(float)
            flushes_us.append(previous_us)
        else:
            spans.append(current)
            current = None
    return spans, flushes_us


def between_markers(records: list[ActivityRecord]) -> list[float]:
    """The microseconds of the kernels from each marker to the next."""
    stretches: list[float] = []
    for name, us in records:
        if _MARKER in name:
            stretches.append(0)
        elif stretches:
            stretches[-1] += us
    return stretches


def refuse_a_shared_gpu() -> None:
    if all(wait_for_the_gpu() > _SHARED_ABOVE_SECONDS for _ in range(_ATTEMPTS)):
        raise CannotTime(_SHARED)


def was_interrupted(flushes_us: list[float]) -> bool:
    """Every flush does the same work. One that took several times as long had to wait out another process."""
    return sum(us > _INTERRUPTED * median(flushes_us) for us in flushes_us) > 1


def wait_for_the_gpu() -> float:
    """The seconds that a tiny kernel usually takes from its launch to its end."""
    waits = []
    for _ in range(_PROBES):
        # A pause, in which another process would take the GPU.
        time.sleep(0.001)
        start = time.perf_counter()
        torch_internals.launch_a_tiny_kernel()
        torch.cuda.synchronize()
        waits.append(time.perf_counter() - start)
    return median(waits)


def _shuffled(names: list[K], rounds: int) -> list[K]:
    return [name for _ in range(rounds) for name in random.sample(names, len(names))]


@contextmanager
def recording_the_gpu() -> Iterator[list[ActivityRecord]]:
    """The list is filled at the end."""
    records: list[ActivityRecord] = []
    torch.cuda.synchronize()
    session: Any = profile(activities=[ProfilerActivity.CUDA])
    with session, torch.autograd.set_multithreading_enabled(False):
        time.sleep(_MARGIN_SECONDS)
        yield records
        torch.cuda.synchronize()
        time.sleep(_MARGIN_SECONDS)
    events = torch_internals.gpu_events(session)
    # In the order of their launch, so that work on a side stream is charged to the pass that started it.
    events.sort(key=lambda event: (event.correlation_id(), event.start_ns()))
    records += [(event.name(), event.duration_ns() / 1000) for event in events]


def _record(contenders: list[Contender]) -> tuple[list[ActivityRecord], set[str]]:
    l2_filler = torch.empty(4 * torch.cuda.get_device_properties(0).L2_cache_size, dtype=torch.int8, device="cuda")
    with recording_the_gpu() as records:
        for contender in contenders:
            call = contender()
            for timed_pass in (call.forward, call.backward):
                l2_filler.zero_()
                torch_internals.launch_a_tiny_kernel()
                timed_pass()
                torch_internals.launch_a_tiny_kernel()
                call.after_timed_pass()
            del call, timed_pass
        throttled = throttle_reasons()
    return records, throttled
