"""What a commit may do and a variant may not: change a result on purpose, and run what the original can't."""

import torch

from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.pytorch_ops import PytorchOps
from liger_perf_runners.child.verification.comparing.arbiter import Arbiter, Side, Tensors
from liger_perf_runners.child.verification.comparing.discrepancies import Discrepancies
from liger_perf_runners.child.verification.comparing.expectation import Expectation
from liger_perf_runners.child.verification.comparing.summation_order import UNREPEATABLE, SummationOrder
from liger_perf_runners.child.verification.playing import runs
from liger_perf_runners.child.verification.playing.messages import Answer
from liger_perf_runners.child.verification.playing.session import same_bits
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.cases.twist import EXTREME, Twist
from liger_perf_workflows.judging.tolerance import excesses, is_a_near_miss
from liger_perf_workflows.lab.experiments import CaseCheck, Cause, Difference, TensorCheck, Verify


class AnotherCommit:
    def __init__(self, experiment: Verify, task: ChildTask, base: Version) -> None:
        self._arbiter = Arbiter(PytorchOps(experiment.pytorch, task, base, experiment.kernel), base, task.device)
        self._order = SummationOrder()

    def weigh(
        self, check: CaseCheck, expectation: Expectation, answer: Answer, discrepancies: Discrepancies, head: Tensors
    ) -> CaseCheck:
        case, base = expectation.case, expectation.original
        lapses, tensors, erratic = self._order.set_apart(expectation, answer, discrepancies.tensors)
        faults = [UNREPEATABLE.format(name) for name in sorted(expectation.always_repeats(erratic))]
        off = {each.name: each for each in tensors if excesses(_as_rounded(each, case), case)}
        differences = {name: excesses(each, case)[0] for name, each in off.items()} | discrepancies.mismatches
        redone = [
            name for name in expectation.garbage if name in head and not same_bits(head[name], base.tensors[name])
        ]
        sides = self._arbiter.sides(case, [*differences, *redone], base, head) if differences or redone else {}
        fixes, changes, drifts = [], list[Difference](), list[Difference]()
        for name in (*differences, *redone):
            side, judge = sides.get(name, (None, ""))
            is_rounding = name in off and name not in discrepancies.mismatches and is_a_near_miss(off[name], case)
            difference = Difference(
                subject=name, text=differences.get(name, ""), is_a_distance=name not in discrepancies.mismatches
            )
            if side is Side.HEAD:
                fixes.append(Difference(subject=name, text=f"{name} now agrees with {judge}, and the base's doesn't"))
            elif name in redone or side is Side.BOTH:
                continue
            elif is_rounding:
                lapses.append(difference)
            elif side is Side.BASE:
                faults.append(f"{differences[name]}. The base's agrees with {judge}")
            else:
                (drifts if case.has_half and name not in discrepancies.mismatches else changes).append(difference)
        return check.model_copy(
            update={"faults": faults, "lapses": lapses, "fixes": fixes, "changes": changes, "drifts": drifts}
        )

    def has_a_truth(self, case: Case) -> bool:
        return not case.has(*EXTREME) and self._arbiter.knows(case)

    def mended(self, failed: CaseCheck, answer: Answer, head: Tensors) -> CaseCheck:
        """On a case that the base fails. It stays unjudged unless the head agrees with a PyTorch version."""
        if self._distance(failed.case, answer, head) != "":
            return failed
        fix = f"the head agrees with the PyTorch version, and the base fails ({failed.original_failure})"
        fixes = [Difference(subject="a call that the base fails", text=fix)] * (not failed.case.is_invented)
        return CaseCheck(case=failed.case, reached=answer.reached, fixes=fixes)

    def against_pytorch(self, failed: CaseCheck, answer: Answer, head: Tensors) -> CaseCheck:
        """An op may refuse a call that PyTorch takes, and may differ on one that no test makes."""
        case, strays = failed.case, [f"it {fault}" for fault in answer.faults if answer.cause is Cause.STRAY_ACCESS]
        strays += [f"it writes past the end of {name}" for name in sorted(answer.habits.overrun)]
        distance = self._distance(case, answer, head) if head else None
        if distance == "" and not strays:
            return CaseCheck(case=case, reached=answer.reached)
        faults = [] if case.is_speculative else strays or list(filter(None, [distance]))
        return CaseCheck(case=case, faults=faults) if faults else failed

    def _distance(self, case: Case, answer: Answer, head: Tensors) -> str | None:
        """Empty if they agree, and None if no PyTorch version knows the case."""
        outlines = answer.tensors
        types = [runs.empty_like(outlines[name], "meta") for name in outlines if name in answer.habits.differentiable]
        distances = [
            [truth.distance(name, tensor) for name, tensor in head.items() if truth.knows(name)]
            for truth in (self._arbiter.truths(case, types) if self.has_a_truth(case) else [])
        ]
        return min((next(filter(None, each), "") for each in distances if each), key=bool, default=None)


def _as_rounded(tensor: TensorCheck, case: Case) -> TensorCheck:
    """Where verification itself mixed the dtypes, nothing promises a result more digits than the 16-bit inputs have."""
    if not case.has(Twist.IN_FP32, Twist.OTHERS_IN_FP32, Twist.AUTOCAST) or not tensor.epsilon:
        return tensor
    dtypes = (getattr(torch, spec.dtype) for spec in case.floats.values())
    return tensor.model_copy(update={"epsilon": max(tensor.epsilon, *(torch.finfo(each).eps for each in dtypes))})
