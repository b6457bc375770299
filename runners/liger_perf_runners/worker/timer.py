"""GPU time from kernel activity records, which stay right when an op synchronizes or the host is slow."""

import gc
import random
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median
from typing import Any, TypeVar

import torch
from torch.profiler import ProfilerActivity, profile

from liger_perf_runners.worker.calls import Contender
from liger_perf_workflows.measurement import Activity
from liger_perf_workflows.request import Pass

K = TypeVar("K", bound=Hashable)

# The kernel behind `torch.cuda._sleep`. No op uses it, so it can mark where a pass starts and ends.
_MARKER = "spin_kernel"
_ATTEMPTS = 3
# The profiler drops records that its clock puts outside the session.
_MARGIN_SECONDS = 0.005

# Microseconds by kernel name.
Span = dict[str, float]


@dataclass
class Samples:
    spans: dict[Pass, list[Span]] = field(default_factory=lambda: {Pass.FORWARD: [], Pass.BACKWARD: []})

    def totals(self, which: Pass) -> list[float]:
        return [round(sum(span.values()), 3) for span in self.spans[which]]

    def activities(self) -> list[Activity]:
        return [
            Activity(name=name[:200], in_pass=which, us=median(span.get(name, 0) for span in spans))
            for which, spans in self.spans.items()
            for name in spans[0]
        ]


def time_on_gpu(contenders: Mapping[K, Contender], rounds: int) -> dict[K, Samples]:
    """Each pass starts with a cold L2. Every round runs each contender once, in shuffled order."""
    l2_filler = torch.empty(4 * torch.cuda.get_device_properties(0).L2_cache_size, dtype=torch.int8, device="cuda")
    order = _shuffled(list(contenders), rounds)
    for _ in range(_ATTEMPTS):
        with _recording() as spans, torch.autograd.set_multithreading_enabled(False):
            for name in order:
                call = contenders[name]()
                for timed_pass in (call.forward, call.backward):
                    l2_filler.zero_()
                    torch.cuda._sleep(1)
                    timed_pass()
                    torch.cuda._sleep(1)
                del call, timed_pass
        if len(spans) == 2 * len(order):
            samples = {name: Samples() for name in contenders}
            for name, forward, backward in zip(order, spans[::2], spans[1::2], strict=True):
                samples[name].spans[Pass.FORWARD].append(forward)
                samples[name].spans[Pass.BACKWARD].append(backward)
            return samples
    raise RuntimeError(f"The profiler kept losing records ({len(spans)} of {2 * len(order)} passes). Is CUPTI in use?")


def time_on_host(contenders: Mapping[K, Contender], rounds: int) -> dict[K, list[float]]:
    """How long forward and backward keep the caller, without waiting for the GPU afterwards."""
    samples: dict[K, list[float]] = {name: [] for name in contenders}
    gc.disable()
    try:
        for name in _shuffled(list(contenders), rounds):
            call = contenders[name]()
            torch.cuda.synchronize()
            start = time.perf_counter()
            call.run()
            samples[name].append(round((time.perf_counter() - start) * 1e6, 1))
            del call
    finally:
        gc.enable()
    return samples


def _shuffled(names: list[K], rounds: int) -> list[K]:
    return [name for _ in range(rounds) for name in random.sample(names, len(names))]


@contextmanager
def _recording() -> Iterator[list[Span]]:
    spans: list[Span] = []
    torch.cuda.synchronize()
    session: Any = profile(activities=[ProfilerActivity.CUDA])
    with session:
        time.sleep(_MARGIN_SECONDS)
        yield spans
        torch.cuda.synchronize()
        time.sleep(_MARGIN_SECONDS)
    events = session.profiler.kineto_results.events()
    on_gpu = [event for event in events if event.device_type().name == "CUDA"]
    spans += split_at_markers(sorted((event.start_ns(), event.name(), event.duration_ns()) for event in on_gpu))


def split_at_markers(records: list[tuple[int, str, int]]) -> list[Span]:
    spans: list[Span] = []
    current: Span | None = None
    for _, name, nanoseconds in records:
        if _MARKER in name:
            if current is not None:
                spans.append(current)
            current = defaultdict(float) if current is None else None
        elif current is not None:
            current[name] += nanoseconds / 1000
    return spans
