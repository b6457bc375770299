"""The process that holds the original and the reference, and measures how far the variant's results are off."""

from contextlib import nullcontext

import torch

from liger_perf_runners.child.ops.calls import Op, raised_by_the_op
from liger_perf_runners.child.pytorch_ops import required_op
from liger_perf_runners.child.toolchain.failures import cause_of, context_is_lost, describe
from liger_perf_runners.child.toolchain.unrolling import TOO_LONG, unrolling_little
from liger_perf_runners.child.verification.channel import Channel, VariantLost
from liger_perf_runners.child.verification.comparing.another_commit import AnotherCommit
from liger_perf_runners.child.verification.comparing.definition import Definition
from liger_perf_runners.child.verification.comparing.discrepancies import (
    Discrepancies,
    doubts,
    new_habits,
    other_outlines,
)
from liger_perf_runners.child.verification.comparing.expectation import (
    Expectation,
    NoMeasure,
    Observation,
    expect,
    observe,
)
from liger_perf_runners.child.verification.comparing.summation_order import UNREPEATABLE
from liger_perf_runners.child.verification.idle_memory import give_memory_back
from liger_perf_runners.child.verification.playing import runs
from liger_perf_runners.child.verification.playing.messages import Order
from liger_perf_runners.child.verification.playing.probing import Probed
from liger_perf_runners.child.verification.playing.session import same_bits
from liger_perf_runners.child.verification.preparation import CaseBreaksGpu, compile_ahead, prepare
from liger_perf_runners.child.verification.reply import Reply
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.cases.twist import Twist
from liger_perf_workflows.judging.tolerance import FEW_ELEMENTS, faults_of
from liger_perf_workflows.lab.experiments import Baseline, CaseCheck, Cause, Difference, Evidence, Verify
from liger_perf_workflows.liger.paths import Folder, locate
from liger_perf_workflows.patch import Patch


def compare_with_variant(channel: Channel, experiment: Verify, task: ChildTask) -> Evidence:
    """Stops at the first fault, and after a case that the original fails and that costs a process its GPU."""
    prepare(task)
    kernel = experiment.kernel if locate(experiment.kernel, Folder(task.checkout)).own else None
    original = Probed(task, kernel, experiment.patch or Patch(files={}), experiment.places, True)
    try:
        if experiment.baseline is Baseline.ORIGINAL:
            compile_ahead(experiment.cases, task, original, with_reference=True)
    except CaseBreaksGpu as error:
        return Evidence(cases=[CaseCheck(case=error.case, original_failure=str(error))])
    # This process needs time left to report a variant that hangs.
    channel.wait_at_most(task.seconds / 2)
    trial, checks = _Trial(channel, original, experiment, task), list[CaseCheck]()
    for index, case in enumerate(experiment.cases):
        # With other axes, thousands of rows may be read as a count that the op unrolls. The original tries first.
        may_unroll = case.has(Twist.AXES) and not task.simulated
        at_once = not (experiment.in_turns or case.is_huge)
        give_memory_back(entirely=False)
        try:
            with unrolling_little() if may_unroll else nullcontext():
                check = trial.check(index, case, at_once and not may_unroll)
        except torch.OutOfMemoryError:
            if not at_once:
                raise
            check = None
        # What one lacked, the other may have been holding.
        if check is None or (at_once and check.cause is Cause.OUT_OF_MEMORY):
            return Evidence(cases=checks, crowded=True)
        checks.append(check)
        if trial.cut_short or faults_of(check):
            break
    return Evidence(cases=checks)


class _Trial:
    def __init__(self, channel: Channel, original: Probed, experiment: Verify, task: ChildTask) -> None:
        self._channel, self._original, self._device = channel, original, task.device
        self._commit = (
            AnotherCommit(experiment, task, original.version)
            if experiment.whole_commit or experiment.baseline is Baseline.PYTORCH
            else None
        )
        self._unreached, self._is_against_pytorch = dict(experiment.places), experiment.baseline is Baseline.PYTORCH
        self._definition = experiment.pytorch if experiment.baseline is Baseline.DEFINITION else None
        self.cut_short = False
        self._looked_closely = not experiment.closely

    def check(self, index: int, case: Case, at_once: bool) -> CaseCheck:
        check = self._check(index, case, at_once)
        for number in check.reached:
            self._unreached.pop(number, None)
        return check

    def _check(self, index: int, case: Case, at_once: bool) -> CaseCheck:
        sides, reply = {place.is_removed for place in self._unreached.values()}, Reply(self._channel, self._device)
        order = Order(index=index, closely=not self._looked_closely and not case.twists, probed=False in sides)
        if self._definition:
            return self._against_the_definition(case, required_op(self._definition, case), order, reply)
        if self._commit and self._is_against_pytorch:
            unknown = CaseCheck(case=case, original_failure="no PyTorch version knows this call")
            if not self._commit.has_a_truth(case):
                return unknown
            self._channel.send(order.model_copy(update={"closely": False}))
            return self._without_the_original(unknown, reply)
        if at_once:
            self._channel.send(order)
        try:
            seen = None if case.is_huge else observe(case, self._original, self._device, is_probed=True in sides)
            if seen and at_once and not order.closely and (reached := self._nothing_new(seen, reply)) is not None:
                return CaseCheck(case=case, reached=reached)
            expectation = expect(case, self._original, self._device, order.closely, seen)
        except VariantLost as error:
            return CaseCheck(case=case, faults=[f"its process {error}"], cause=error.cause)
        except Exception as error:
            self.cut_short = context_is_lost(self._device)
            # A fault of this process's own must not pass for the original's, and so excuse the variant from the case.
            if not (self.cut_short or raised_by_the_op(error) or isinstance(error, NoMeasure | torch.OutOfMemoryError)):
                raise
            failed = CaseCheck(case=case, original_failure=describe(error), cause=cause_of(error, self._device))
            is_for_the_commit = self._commit and case.has(Twist.AXES) and TOO_LONG not in failed.original_failure
            if self.cut_short or not (at_once or is_for_the_commit):
                return failed
            if not at_once:
                self._channel.send(order)
            return self._without_the_original(failed, reply)
        self._looked_closely |= order.closely
        if not at_once:
            torch.cuda.empty_cache()
            self._channel.send(order)
        try:
            return self._compare(expectation, reply)
        except VariantLost as error:
            return CaseCheck(case=case, faults=[f"its process {error}"], cause=error.cause)

    def _against_the_definition(self, case: Case, op: Op, order: Order, reply: Reply) -> CaseCheck:
        try:
            definition = Definition(case, op, self._device)
        except Exception as error:
            self.cut_short = context_is_lost(self._device)
            if not (self.cut_short or raised_by_the_op(error) or isinstance(error, torch.OutOfMemoryError)):
                raise
            return CaseCheck(case=case, original_failure=describe(error))
        self._channel.send(order)
        self._looked_closely |= order.closely
        try:
            return definition.check(case, reply.answer, reply.keep())
        except VariantLost as error:
            return CaseCheck(case=case, faults=[f"its process {error}"], cause=error.cause)

    def _nothing_new(self, seen: Observation, reply: Reply) -> list[int] | None:
        """The places that it reaches, if that is no news and both versions did the very same. It takes no reference."""
        answer, original = reply.answer, seen.run
        reached = {*answer.reached, *seen.reached}
        is_alike = answer.habits == original.habits and answer.tensors == runs.outlines(original.tensors)
        if not is_alike or answer.faults or original.habits.overrun or reached & self._unreached.keys():
            return None
        pairs = ((tensor, original.tensors[name]) for name, tensor in reply.keep().items())
        return sorted(reached) if all(same_bits(*pair) for pair in pairs) else None

    def _without_the_original(self, failed: CaseCheck, reply: Reply) -> CaseCheck:
        """A commit may run what its base can't."""
        try:
            answer, tensors = reply.answer, reply.keep() if self._commit else {}
            reply.drop()
        except VariantLost:
            self.cut_short = True
            return failed
        self.cut_short = answer.cause in (Cause.GPU_LOST, Cause.OUT_OF_MEMORY)
        if self._commit and self._is_against_pytorch:
            return self._commit.against_pytorch(failed, answer, tensors)
        return self._commit.mended(failed, answer, tensors) if self._commit and tensors else failed

    def _compare(self, expectation: Expectation, reply: Reply) -> CaseCheck:
        case, check, answer = expectation.case, CaseCheck(case=expectation.case), reply.answer
        faults = [f"it {fault}" for fault in answer.faults]
        # A base that is asked for its gradients' graph and makes none is no better than a commit that raises.
        is_no_loss = expectation.refuses_again or (
            self._commit and case.has(Twist.CREATE_GRAPH) and not expectation.habits.has_a_graph
        )
        if answer.cause and (is_no_loss or (self._commit and answer.cause is Cause.REFUSED)):
            reply.drop()
            # A commit may mean to turn a call away.
            refusals = [Difference(subject=fault, text=fault) for fault in faults]
            return check if is_no_loss or case.is_invented else check.model_copy(update={"changes": refusals})
        discrepancies = Discrepancies(mismatches=other_outlines(answer, expectation))
        faults = faults or list(new_habits(answer.habits, expectation))
        if faults or (discrepancies.mismatches and not self._commit):
            return CaseCheck(case=case, faults=faults or list(discrepancies.mismatches.values()), cause=answer.cause)
        kept = reply.keep() if self._commit and not case.is_huge else {}
        for name, actual in reply.tensors():
            if name not in discrepancies.mismatches:
                discrepancies.add(expectation, name, actual)
        large = (name for name in expectation.garbage if expectation.original.tensors[name].numel() >= FEW_ELEMENTS)
        found = {
            "doubts": list(doubts(answer.habits, expectation.habits)),
            "partial_failure": expectation.garbage.get(next(large, ""), ""),
            # What ran counts only where its results were compared.
            "reached": [] if expectation.garbage else sorted({*answer.reached, *expectation.reached}),
        }
        check = check.model_copy(update=found)
        if self._commit:
            return self._commit.weigh(check, expectation, answer, discrepancies, kept)
        erratic = map(UNREPEATABLE.format, sorted(expectation.always_repeats(answer.habits.unrepeatable)))
        faults = [*discrepancies.mismatches.values(), *erratic]
        return check.model_copy(update={"tensors": discrepancies.tensors, "faults": faults})
