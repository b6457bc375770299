"""Times versions of a step in turn, each in a new process every time.

A process is the unit of the statistics: its steps share a core, a memory layout and the GPU's temperature.
"""

import math
import time
from collections.abc import Callable, Sequence
from itertools import combinations
from statistics import median

from liger_perf_workflows.judging.speed.ratios import INDIFFERENCE, Ratio, paired
from liger_perf_workflows.lab.model_experiments import Run, RunSteps, StepProfile
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.record import Record
from liger_perf_workflows.training.patched_runs import run_after_the_original

FEWEST_ROUNDS, MOST_ROUNDS = 4, 12
_SECONDS_FOR_EACH = 30
# Stopping once an interval is narrow favours those that are too narrow, so each is widened as if it were one of these.
_LOOKS = (MOST_ROUNDS - FEWEST_ROUNDS) // 2 + 1
# With less of the step than this on the GPU, a faster kernel would mostly make the GPU wait longer.
_BUSY = 0.8
# Over a run's few steps, each of which builds on the gradients before it.
SAME_LOSS = 0.01
# Of the gap between the original's own reruns.
_ALLOWED_DRIFT = 2
# Of the first loss. Reruns can agree to the last bit, while any change of a kernel rounds some sum another way.
_ROUNDING = {"float32": 1e-5, "float16": 2**-13, "bfloat16": 2**-10}


class Runs(Record):
    """Of one version, by round. Empty if it ran out of memory."""

    rounds: list[Run] = []

    @property
    def timed(self) -> bool:
        return bool(self.rounds) and all(each.seconds for each in self.rounds)

    @property
    def is_finite(self) -> bool:
        return all(math.isfinite(loss) for each in self.rounds for loss in each.losses)

    @property
    def seconds(self) -> list[float]:
        return [median(each.seconds) for each in self.rounds]

    @property
    def step_us(self) -> float:
        return 1e6 / self.per_second(1).value

    def per_second(self, tokens: int) -> Ratio:
        return paired([tokens] * len(self.rounds), self.seconds, trimmed=0)

    @property
    def peak_bytes(self) -> int:
        return max(each.peak_bytes for each in self.rounds)

    @property
    def bytes_above_state(self) -> int:
        return self.peak_bytes - self.rounds[0].state_bytes

    @property
    def profile(self) -> StepProfile:
        return next((each.profile for each in self.rounds if each.profile), StepProfile(gpu_us=0, ops=[]))

    @property
    def busy(self) -> float:
        """The share of a step in which the GPU works."""
        return min(self.profile.gpu_us / self.step_us, 1)

    @property
    def is_host_bound(self) -> bool:
        return self.timed and self.busy < _BUSY


class Pair(Record):
    before: Runs
    after: Runs

    @property
    def timed(self) -> bool:
        return self.before.timed and self.after.timed

    def speedup(self) -> Ratio:
        if not self.timed:
            return Ratio()
        rounds = min(len(self.before.rounds), len(self.after.rounds))
        return paired(self.before.seconds[:rounds], self.after.seconds[:rounds], _LOOKS, trimmed=0)

    @property
    def memory_growth(self) -> float:
        return self.after.peak_bytes / self.before.peak_bytes - 1

    @property
    def drift(self) -> float:
        """The largest gap between the two versions' losses in any round, since a race may show in only one."""
        return max(map(_gap, self.before.rounds, self.after.rounds))

    @property
    def rerun_gap(self) -> float:
        return max(_gap(*each) for each in combinations(self.before.rounds, 2))

    @property
    def drift_in_words(self) -> str:
        reruns = f"whose reruns are {self.rerun_gap:.2g} apart"
        return f"Over a short run, its losses move {self.drift:.2g} from the original's, {reruns}."

    def allowed_drift(self, dtype: str) -> float:
        return max(_ALLOWED_DRIFT * self.rerun_gap, _ROUNDING[dtype] * abs(self.before.rounds[0].losses[0]))


def alternate(
    lab: Lab,
    versions: Sequence[RunSteps],
    report: Callable[[int], None] = lambda done: None,
    is_open: Callable[[Pair], bool] = lambda pair: False,
) -> list[Runs]:
    """Rounds are added while the last two's ratio has a wide interval and there is time, whatever that ratio is.

    While their pair `is_open`, those two go on past that.
    """
    deadline, places = time.monotonic() + _SECONDS_FOR_EACH * len(versions), range(len(versions))
    runs: list[list[Run] | None] = [[] for _ in versions]
    for turn in range(2 if lab.machine().simulated else MOST_ROUNDS):
        report(turn)
        for place in reversed(places) if turn % 2 else places:
            if (earlier := runs[place]) is not None:
                is_profiled = versions[place].profiled and not turn
                asked = versions[place].model_copy(update={"turn": turn, "profiled": is_profiled})
                run = run_after_the_original(lab, asked)
                runs[place] = None if run.out_of_memory else [*earlier, run]
        found = [Runs(rounds=each or []) for each in runs]
        pair = Pair(before=found[-2], after=found[-1])
        is_done = pair.speedup().margin <= INDIFFERENCE or time.monotonic() > deadline
        if runs[-1] is None:
            break
        # After an even number, each version has gone first as often as last.
        if turn + 1 >= FEWEST_ROUNDS and turn % 2 and is_done:
            if not (pair.timed and is_open(pair)):
                break
            places = places[-2:]
    return found


def _gap(one: Run, other: Run) -> float:
    gaps = [abs(a - b) for a, b in zip(one.losses, other.losses, strict=True)]
    # `max` would pass over a NaN.
    return max(gaps) if all(gap == gap for gap in gaps) else float("inf")
