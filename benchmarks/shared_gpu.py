"""Lets several jobs use one GPU: they time one by one until all wait for other work, and then do that together.

    python -m benchmarks.shared_gpu COMMAND ...

That is `liger-perf COMMAND ...`, taking turns with every other process that does. Its last line on stderr has the
seconds that it waited for them.
"""

import fcntl
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from liger_perf_runners.cli import app
from liger_perf_runners.lab.local import LocalLab
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.judging.calls.sizing import elements, implied_elements
from liger_perf_workflows.lab import experiments, formula_experiments, model_experiments, registry_experiments
from liger_perf_workflows.lab.protocol import ExperimentFailed
from liger_perf_workflows.liger.releases import cache_folder
from liger_perf_workflows.record import Refusal

_TIMED = (
    experiments.Trace,
    experiments.Measure,
    experiments.Sweep,
    experiments.ReadCounters,
    experiments.RunScript,
    formula_experiments.AnalyzeOp,
    model_experiments.RunSteps,
    model_experiments.FindLongest,
    registry_experiments.MeasureEntry,
)
_HEAVY = (
    experiments.RecordScript,
    experiments.RunTests,
    experiments.Sanitize,
    experiments.Measure,
    experiments.Sweep,
    registry_experiments.MeasureEntry,
)
_STARVED = "out of memory"
# Each stands for a share of the GPU's memory.
_SEATS = 25
# Rough shares of an H100's memory. A verification needs a few gigabytes, and many copies of its largest case.
_HEAVY_SHARE, _LEAST_SHARE, _ELEMENTS_THAT_FILL_IT = 0.2, 0.06, 2.25e9
# Small cases are verified apart from large ones, so that they don't hold memory that they never use.
_TIERS = (0.2, 0.5, 1)
_PAUSE_SECONDS = 0.05


class Turns:
    """By locks on files, which a process that dies lets go."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self.waited = folder, 0.0

    @property
    def is_shared(self) -> bool:
        return self._is_held("sharing")

    @property
    def is_wanted_alone(self) -> bool:
        return self._is_held("timing")

    @contextmanager
    def together(self, share: float = 0) -> Iterator[None]:
        """`share` is the part of the GPU's memory that the work may need."""
        with ExitStack() as held:
            self._until(lambda: (self.is_shared or not self.is_wanted_alone) and self._take(held, "gpu"))
            self._until(lambda: self._take(held, "sharing"))
            self._until(lambda: self._sit(held, max(math.ceil(share * _SEATS), 1)))
            yield

    @contextmanager
    def alone(self) -> Iterator[None]:
        with ExitStack() as held:
            self._until(lambda: self._take(held, "timing"))
            self._until(lambda: self._take(held, "gpu", fcntl.LOCK_EX))
            yield

    def _take(self, held: ExitStack, name: str, kind: int = fcntl.LOCK_SH) -> bool:
        with ExitStack() as trying, suppress(BlockingIOError):
            fcntl.flock(trying.enter_context((self._folder / name).open("w")), kind | fcntl.LOCK_NB)
            held.push(trying.pop_all())
            return True
        return False

    def _is_held(self, name: str) -> bool:
        # One asker at a time, or two would take each other for a holder.
        with (self._folder / "asking").open("w") as asking, ExitStack() as held:
            fcntl.flock(asking, fcntl.LOCK_EX)
            return not self._take(held, name, fcntl.LOCK_EX)

    def _sit(self, held: ExitStack, wanted: int) -> bool:
        with ExitStack() as trying:
            for seat in range(_SEATS):
                if not (wanted := wanted - self._take(trying, f"seat{seat}", fcntl.LOCK_EX)):
                    held.push(trying.pop_all())
                    return True
        return False

    def _until(self, is_done: Callable[[], bool]) -> None:
        started = time.monotonic()
        while not is_done():
            time.sleep(_PAUSE_SECONDS)
        self.waited += time.monotonic() - started


@cache
def take_turns() -> Turns:
    """From now on every lab of this process does. What ran out of memory beside others runs again alone."""
    turns, perform = Turns(cache_folder() / "turns"), LocalLab._perform

    def in_turn(lab, experiment):
        if experiment.is_always_simulated:
            return perform(lab, experiment)
        experiment, share = _with_its_share(experiment)
        if not isinstance(experiment, _TIMED):
            try:
                with turns.together(share):
                    result = perform(lab, experiment)
                if _STARVED not in result.model_dump_json().lower():
                    return result
            except ExperimentFailed as failure:
                if _STARVED not in str(failure).lower():
                    raise
        elif _is_worth_rehearsing(experiment, turns):
            # It has to wait anyway, and its turn is shorter with the caches filled.
            with turns.together(share), suppress(Refusal):
                perform(lab, experiment.model_copy(update={"rounds": 0}))
        with turns.alone():
            return perform(lab, experiment)

    LocalLab._perform = in_turn
    return turns


def _with_its_share(experiment):
    if not isinstance(experiment, experiments.Verify):
        return experiment, _HEAVY_SHARE * isinstance(experiment, _HEAVY)
    # Verification asks again for the cases that it didn't get back.
    cases = next(filter(None, ([case for case in experiment.cases if _share_of(case) <= most] for most in _TIERS)))
    return experiment.model_copy(update={"cases": cases}), max(map(_share_of, cases))


def _share_of(case: Case) -> float:
    return min(_LEAST_SHARE + (elements(case) + implied_elements(case)) / _ELEMENTS_THAT_FILL_IT, 1)


def _is_worth_rehearsing(experiment, turns: Turns) -> bool:
    # It does little else than compile.
    if isinstance(experiment, registry_experiments.MeasureEntry):
        return turns.is_shared or turns.is_wanted_alone
    compiles_much = getattr(experiment, "compiled_pytorch", False) or getattr(experiment, "skip_spills", False)
    return compiles_much and turns.is_shared


if __name__ == "__main__":
    own_turns = take_turns()
    try:
        app(prog_name="liger-perf")
    finally:
        print(f"\nWaited {own_turns.waited:.0f} s for other jobs", file=sys.stderr)
