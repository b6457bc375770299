"""The process that holds the original and the reference, and measures how far the contender's results are off."""

import traceback
from collections.abc import Iterator

import torch

from liger_perf_runners.assignment import Assignment
from liger_perf_runners.worker.calls import Call
from liger_perf_runners.worker.failures import context_is_lost, describe
from liger_perf_runners.worker.judging import runs
from liger_perf_runners.worker.judging.channel import Channel, ContenderLost
from liger_perf_runners.worker.judging.errors import errors
from liger_perf_runners.worker.judging.expectation import Expectation, expect
from liger_perf_runners.worker.judging.idle_memory import give_memory_back
from liger_perf_runners.worker.judging.lapses import UNREPEATABLE, Lapses
from liger_perf_runners.worker.judging.messages import Answer, Fetch, Habits, Order
from liger_perf_runners.worker.judging.preparation import CaseBreaksGpu, compile_ahead
from liger_perf_runners.worker.versions import Version
from liger_perf_workflows.cases import Case, Twist
from liger_perf_workflows.experiments import CaseCheck, Evidence, TensorCheck, Verify
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.tolerance import excesses, faults_of

_OUT_OF_MEMORY = "out of memory"


def judge(channel: Channel, experiment: Verify, assignment: Assignment) -> Evidence:
    """Stops at the first fault, and after a case that the original fails and that costs a process its GPU."""
    try:
        original = compile_ahead(experiment, assignment)
    except CaseBreaksGpu as error:
        return Evidence(cases=[CaseCheck(case=error.case, original_failure=str(error))], edited_lines={})
    # The judge needs time left to report a variant that hangs.
    channel.wait_at_most(assignment.seconds / 2)
    trial, checks = _Trial(channel, original, assignment.device, experiment.whole_commit), list[CaseCheck]()
    for index, case in enumerate(experiment.cases):
        at_once = not (experiment.in_turns or case.is_huge)
        give_memory_back(entirely=False)
        try:
            check = trial.check(index, case, at_once)
        except torch.OutOfMemoryError:
            if not at_once:
                raise
            check = None
        # What one lacked, the other may have been holding.
        if check is None or (at_once and _OUT_OF_MEMORY in " ".join([*check.faults, check.original_failure])):
            return Evidence(cases=checks, edited_lines=trial.edited_lines, crowded=True)
        checks.append(check)
        if trial.cut_short or faults_of(check):
            break
    return Evidence(cases=checks, edited_lines=trial.edited_lines)


class _Trial:
    def __init__(self, channel: Channel, original: Version, device: str, whole_commit: bool) -> None:
        self._channel, self._original, self._device = channel, original, device
        self._lapses = Lapses() if whole_commit else None
        self.edited_lines: dict[str, bool] = {}
        self.cut_short = False
        self._looked_closely = False

    def check(self, index: int, case: Case, at_once: bool) -> CaseCheck:
        order = Order(
            index=index, closely=not self._looked_closely and not case.is_huge and case.twist != Twist.COMPILED
        )
        if at_once:
            self._channel.send(order)
        try:
            expectation = expect(case, self._original, self._device, order.closely)
        except Exception as error:
            lost = context_is_lost(self._device)
            if not lost and not _is_the_originals(error):
                raise
            self.cut_short = lost or (at_once and not self._dismiss())
            return CaseCheck(case=case, original_failure=describe(error))
        self._looked_closely |= order.closely
        if not at_once:
            torch.cuda.empty_cache()
            self._channel.send(order)
        try:
            return self._compare(expectation, self._channel.receive(Answer))
        except ContenderLost as error:
            return CaseCheck(case=case, faults=[f"its process {error}"])

    def _dismiss(self) -> bool:
        """Whether the contender is fit to go on."""
        try:
            answer = self._channel.receive(Answer)
        except ContenderLost:
            return False
        self._channel.send(Fetch(names=[]))
        return not any("CUDA" in fault or "Accelerator" in fault for fault in answer.faults)

    def _compare(self, expectation: Expectation, answer: Answer) -> CaseCheck:
        case, wanted = expectation.case, expectation.original.tensors
        self.edited_lines = answer.edited_lines or self.edited_lines
        if faults := [f"it {fault}" for fault in answer.faults] or list(_mismatches(answer, expectation)):
            return CaseCheck(case=case, faults=faults)
        self._channel.send(Fetch(names=list(wanted)))
        tensors = []
        for name, tensor in wanted.items():
            actual = self._channel.receive_tensor(like=tensor)
            faults += filter(None, [expectation.non_finite_fault(name, actual)])
            tensors.append(_weigh(expectation, name, actual))
        lapses, erratic = list[str](), answer.habits.unrepeatable
        if self._lapses:
            lapses, tensors, erratic = self._lapses.set_apart(expectation, answer, tensors)
        faults += [UNREPEATABLE.format(name) for name in sorted(expectation.always_repeats(erratic))]
        return CaseCheck(case=case, tensors=tensors, faults=faults, lapses=lapses)


def _is_the_originals(error: Exception) -> bool:
    """A fault of the judge's own must not pass for one, and so excuse the variant from the case."""
    passes = (Call.forward.__code__, Call.backward.__code__)
    in_the_op = any(frame.f_code in passes for frame, _ in traceback.walk_tb(error.__traceback__))
    return in_the_op or isinstance(error, Refusal | torch.OutOfMemoryError)


def _weigh(expectation: Expectation, name: str, actual: torch.Tensor) -> TensorCheck:
    check = TensorCheck(
        name=name,
        elements=actual.numel(),
        epsilon=torch.finfo(actual.dtype).eps if actual.is_floating_point() else 0,
        original=expectation.own_errors[name],
        variant=errors(actual, expectation.reference[name]),
    )
    if excesses(check, expectation.case):
        return check.model_copy(update={"original": expectation.widest_error(name)})
    return check


def _mismatches(answer: Answer, expectation: Expectation) -> Iterator[str]:
    wanted = {name: runs.in_words(tensor) for name, tensor in expectation.original.tensors.items()}
    yield from _new_habits(answer.habits, expectation.habits)
    for name in sorted(answer.tensors.keys() ^ wanted.keys()):
        yield f"{name} is {'missing' if name in wanted else 'new'}"
    for name in sorted(answer.tensors.keys() & wanted.keys()):
        if answer.tensors[name] != wanted[name]:
            yield f"{name} is {answer.tensors[name]}, not {wanted[name]}"


def _new_habits(variant: Habits, original: Habits) -> Iterator[str]:
    for name in sorted(variant.differentiable ^ original.differentiable):
        yield f"{name} {'no longer takes' if name in original.differentiable else 'now takes'} a gradient"
    for name in sorted(variant.overwritten - original.overwritten):
        yield f"it overwrites {name}, which the original leaves alone"
    for name in sorted(variant.overrun):
        yield f"it writes past the end of {name}"
    for name in sorted(variant.without_triton - original.without_triton):
        yield f"{name} comes from PyTorch, not from a Triton kernel"
    if variant.spoils_graph and not original.spoils_graph:
        yield "a second backward through a retained graph is wrong, which the original's isn't"
    if variant.streams > max(original.streams, 1):
        yield "it works on a second CUDA stream"
