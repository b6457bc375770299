"""Tells a commit that sums in another order, as with atomics, from one that is wrong."""

from liger_perf_runners.child.verification.comparing.expectation import Expectation
from liger_perf_runners.child.verification.playing.messages import Answer
from liger_perf_workflows.judging.tolerance import excesses, order_explains
from liger_perf_workflows.lab.experiments import Difference, TensorCheck

UNREPEATABLE = "{} differs from run to run, which the original's doesn't"


class SummationOrder:
    def __init__(self) -> None:
        # Showing that the original repeats takes a dozen runs, so it is done once for each result.
        self._unrepeatable: set[str] = set()

    def set_apart(
        self, expectation: Expectation, answer: Answer, tensors: list[TensorCheck]
    ) -> tuple[list[Difference], list[TensorCheck], set[str]]:
        """The lapses; then the tensors, and the names of the unrepeatable ones, that are still to be judged."""
        case, spreads = expectation.case, answer.spreads
        wavering = {
            each.name for each in tensors if each.name in spreads and order_explains(spreads[each.name], each, case)
        }
        rounded = [each for each in tensors if excesses(each, case) and order_explains(each.variant, each, case)]
        self._unrepeatable |= (new := expectation.always_repeats(wavering - self._unrepeatable))
        lapses = [Difference(subject=name, text=UNREPEATABLE.format(name)) for name in sorted(new)]
        lapses += [Difference(subject=each.name, text=excesses(each, case)[0], is_a_distance=True) for each in rounded]
        return lapses, [each for each in tensors if each not in rounded], answer.habits.unrepeatable - wavering
