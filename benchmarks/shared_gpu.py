"""Lets several labs use one GPU: they time one by one until all wait for other work, and then do that together."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.judging.calls.sizing import elements, implied_elements
from liger_perf_workflows.lab import experiments
from liger_perf_workflows.lab.protocol import ExperimentFailed

_TIMED = (experiments.Trace, experiments.Measure, experiments.Sweep, experiments.ReadCounters, experiments.RunScript)
_HEAVY = (experiments.RecordScript, experiments.RunTests, experiments.Sanitize)
_STARVED = "out of memory"
_LIGHT_FOR_EACH = 2
# Rough shares of an H100's memory. A verification needs a few gigabytes, and many copies of its largest case.
_HEAVY_SHARE, _LEAST_SHARE, _ELEMENTS_THAT_FILL_IT = 0.2, 0.08, 2.25e9
# Small cases are verified apart from large ones, so that they don't hold memory that they never use.
_TIERS = (0.3, 0.5, 1)


class Turns:
    def __init__(self, at_once: int) -> None:
        self._changed, self._at_once = threading.Condition(), at_once
        # Starting a lab and recording tests mostly need a core.
        self._light_seats = threading.Semaphore(_LIGHT_FOR_EACH * at_once)
        self._shares: list[float] = []
        self._sharing, self.waiting_to_time, self._is_taken = 0, 0, False

    @contextmanager
    def together(self, share: float = 0) -> Iterator[None]:
        """`share` is the part of the GPU's memory that the work may need."""
        with self._changed:
            self._changed.wait_for(lambda: self._sharing or not (self._is_taken or self.waiting_to_time))
            self._sharing += 1
        try:
            with self._holding(share) if share else self._light_seats:
                yield
        finally:
            with self._changed:
                self._sharing -= 1
                self._changed.notify_all()

    @contextmanager
    def _holding(self, share: float) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: len(self._shares) < self._at_once and sum(self._shares) + share <= 1)
            self._shares.append(share)
        try:
            yield
        finally:
            with self._changed:
                self._shares.remove(share)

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
        share = _HEAVY_SHARE * isinstance(experiment, _HEAVY)
        if isinstance(experiment, experiments.Verify):
            # Verification asks again for the cases that it didn't get back.
            tiers = ([case for case in experiment.cases if _share_of(case) <= most] for most in _TIERS)
            experiment = experiment.model_copy(update={"cases": next(filter(None, tiers))})
            share = max(map(_share_of, experiment.cases))
        if not isinstance(experiment, _TIMED):
            try:
                with self._turns.together(share):
                    result = self._lab.run(experiment)
                if _STARVED not in result.model_dump_json().lower():
                    return result
            except ExperimentFailed as failure:
                if _STARVED not in str(failure).lower():
                    raise
        with self._turns.alone():
            return self._lab.run(experiment)


def _share_of(case: Case) -> float:
    return min(_LEAST_SHARE + (elements(case) + implied_elements(case)) / _ELEMENTS_THAT_FILL_IT, 1)
