"""Lets several labs use one GPU: they time one by one until all wait for other work, and then do that together."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from liger_perf_workflows import experiments
from liger_perf_workflows.lab import ExperimentFailed
from liger_perf_workflows.stress.sizing import elements

_TIMED = (experiments.Trace, experiments.Measure, experiments.Sweep, experiments.ReadCounters, experiments.RunScript)
_HEAVY = (experiments.Verify, experiments.RecordScript, experiments.RunTests, experiments.Sanitize)
_STARVED = "out of memory"
_LIGHT_FOR_EACH = 2
_LARGE_ELEMENTS = 2**29


class Turns:
    def __init__(self, at_once: int) -> None:
        self._changed = threading.Condition()
        # Verifying and Liger's scripts fill the GPU's memory. Starting a lab and recording tests mostly need a core.
        self._seats = {True: threading.Semaphore(at_once), False: threading.Semaphore(_LIGHT_FOR_EACH * at_once)}
        self._sharing, self.waiting_to_time, self._is_taken = 0, 0, False
        # The GPU holds only one case of over 2³¹ elements, or with a vocabulary's weights.
        self.large = threading.Lock()

    @contextmanager
    def together(self, verifying: bool = False) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._sharing or not (self._is_taken or self.waiting_to_time))
            self._sharing += 1
        try:
            with self._seats[verifying]:
                yield
        finally:
            with self._changed:
                self._sharing -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._changed:
            self.waiting_to_time += 1
            self._changed.wait_for(lambda: not self._is_taken and not self._sharing)
            self.waiting_to_time, self._is_taken = self.waiting_to_time - 1, True
        try:
            yield
        finally:
            with self._changed:
                self._is_taken = False
                self._changed.notify_all()


class TakingTurns:
    """A lab. What ran out of memory beside others runs again alone."""

    def __init__(self, lab, turns: Turns) -> None:
        self._lab, self._turns = lab, turns

    def __getattr__(self, name):
        return getattr(self._lab, name)

    def machine(self, kernel):
        with self._turns.together():
            return self._lab.machine(kernel)

    def run(self, experiment):
        is_large, verifying = False, isinstance(experiment, _HEAVY)
        if isinstance(experiment, experiments.Verify):
            # Verification asks again for the cases that it didn't get back.
            modest = [case for case in experiment.cases if not case.is_huge]
            experiment = experiment.model_copy(update={"cases": modest or experiment.cases})
            is_large = max(map(elements, experiment.cases)) > _LARGE_ELEMENTS
        if not isinstance(experiment, _TIMED):
            try:
                with self._turns.large if is_large else nullcontext(), self._turns.together(verifying):
                    result = self._lab.run(experiment)
                if _STARVED not in result.model_dump_json().lower():
                    return result
            except ExperimentFailed as failure:
                if _STARVED not in str(failure).lower():
                    raise
        with self._turns.alone():
            return self._lab.run(experiment)
