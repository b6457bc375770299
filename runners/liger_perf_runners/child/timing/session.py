"""What every measuring experiment starts from: the original, a compiler, and a way to read contenders."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from liger_perf_runners.child.ops.calls import Contender, Inputs
from liger_perf_runners.child.ops.compiled_calls import CompiledInputs
from liger_perf_runners.child.ops.identify import real_gpu
from liger_perf_runners.child.ops.launches import precompile, trace_launches
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.timing.peak_memory import peak_by_counting, peak_on_gpu
from liger_perf_runners.child.timing.timer import Samples, sample_until, time_on_gpu, time_on_host
from liger_perf_runners.child.toolchain.autotuning import tune_briefly
from liger_perf_runners.child.toolchain.compiler import Compiler
from liger_perf_runners.child.toolchain.launch_hooks import skipping_launches
from liger_perf_runners.child.toolchain.shapes_only import KnownSizesOnly
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.readings import Reading
from liger_perf_workflows.request import Pass

K = TypeVar("K", bound=Hashable)

# For each contender. An op that takes longer gets fewer rounds, and needs fewer: its times vary less.
_HURRIED_SECONDS = 0.1
_SECONDS_PER_ROUND = 0.01
_FEWEST_ROUNDS = 3
_LEAST_SHARE_OF_ROUNDS = 1 / 8


class TimingSession:
    """In a dry run, launches are compiled and skipped, and nothing is timed."""

    def __init__(self, task: ChildTask, kernel: str | None) -> None:
        self.dry = task.simulated is not None
        self._device = task.device
        self._compiler = Compiler(task.simulated or real_gpu())
        tune_briefly(partial(precompile, self._compiler))
        self.original = Version(task, kernel)

    @contextmanager
    def running(self) -> Iterator[None]:
        with skipping_launches() if self.dry else nullcontext(), self._arithmetic():
            yield

    def inputs(self, case: Case, *others: Version) -> Inputs:
        """`others` will be called on them too."""
        if case.is_compiled:
            return CompiledInputs(case, self._device, self.original, *others)
        with self.running():
            return Inputs(case, self._device, self.original, filled=not self.dry)

    def precompile(self, cases: list[Case], contenders_of: Callable[[Inputs], Mapping[K, Contender]]) -> None:
        def calls() -> Iterator[Callable[[], object]]:
            for case in (case for case in cases if not case.is_compiled):
                with suppress(Exception):
                    for contender in contenders_of(Inputs(case, self._device, self.original, filled=False)).values():
                        yield contender().run

        with self._arithmetic():
            precompile(self._compiler, calls())

    def inspect(self, contender: Contender, compiled: bool = False) -> Reading:
        """Launches and memory. It also warms the contender up."""
        if compiled or not self.dry:
            # An autotuner's trials are no launches of the op's, and some may not fit the GPU.
            contender().run()
        if compiled:
            # Under whatever watches the launches, torch.compile would trace that too, or run the op eagerly.
            return Reading(peak_bytes=peak_on_gpu(contender))
        with self._arithmetic():
            launches, host_work = trace_launches(self._compiler, contender)
        with self.running():
            peak = peak_by_counting(contender) if self.dry else peak_on_gpu(contender)
        return Reading(peak_bytes=peak, launches=launches, host_work=host_work)

    def time(
        self,
        contenders: Mapping[K, Contender],
        readings: Mapping[K, Reading],
        rounds: int,
        is_sure: Callable[[dict[K, Samples]], bool] = lambda _: True,
        may_stop: Callable[[dict[K, Samples]], bool] = lambda _: True,
    ) -> dict[K, Reading]:
        """The readings, with GPU times added."""
        if self.dry or not rounds:
            return dict(readings)
        sample = partial(time_on_gpu, {name: contenders[name] for name in readings})
        timed = sample_until(sample, rounds, is_sure, may_stop)
        return {
            name: readings[name].model_copy(
                update={
                    "forward_us": samples.totals(Pass.FORWARD),
                    "backward_us": samples.totals(Pass.BACKWARD),
                    "activities": samples.activities(),
                    "throttled": sorted(samples.throttled),
                }
            )
            for name, samples in timed.items()
        }

    def read_host(
        self,
        contenders: Mapping[K, Contender],
        rounds: int,
        compiled: bool = False,
        hurried: bool = False,
        is_sure: Callable[[dict[K, list[float]]], bool] = lambda _: True,
    ) -> dict[K, Reading]:
        """Read all cases before timing any: once the profiler has run, it slows every launch of the process."""
        readings = {name: self.inspect(contender, compiled) for name, contender in contenders.items()}
        if self.dry:
            return readings
        seconds = (_HURRIED_SECONDS if hurried else rounds * _SECONDS_PER_ROUND) * len(contenders)
        fewest = max(_FEWEST_ROUNDS, 0 if hurried else math.ceil(rounds * _LEAST_SHARE_OF_ROUNDS))
        host_us = sample_until(partial(time_on_host, contenders, seconds=seconds, fewest=fewest), rounds, is_sure)
        return {name: reading.model_copy(update={"host_us": host_us[name]}) for name, reading in readings.items()}

    def _arithmetic(self) -> Any:
        return KnownSizesOnly() if self.dry else nullcontext()
