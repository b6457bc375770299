"""The process that runs the variant. It never sees the original's results, and decides nothing."""

import traceback
from threading import Thread
from unittest import mock

import torch

from liger_perf_runners.child.ops.calls import raised_by_the_op
from liger_perf_runners.child.ops.tampering import Seal
from liger_perf_runners.child.toolchain.failures import cause_of, context_is_lost, describe
from liger_perf_runners.child.verification.channel import Channel
from liger_perf_runners.child.verification.idle_memory import give_memory_back
from liger_perf_runners.child.verification.playing import runs
from liger_perf_runners.child.verification.playing.messages import Answer, Fetch, Order
from liger_perf_runners.child.verification.playing.probing import Probed, ProbesFailed
from liger_perf_runners.child.verification.preparation import compile_ahead, prepare
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.experiments import Verify


def run_variant(channel: Channel, experiment: Verify, task: ChildTask) -> None:
    try:
        variant = _Variant(experiment, task)
    except ProbesFailed as error:
        channel.receive(Order)
        channel.send(Answer(crash=str(error)))
        return
    while True:
        index = (order := channel.receive(Order)).index
        try:
            answer, tensors = variant.answer(experiment.cases[index], order)
        except Exception as error:
            answer, tensors = _failure(error, task.device), {}
        give_memory_back(entirely=experiment.in_turns)
        channel.send(answer)
        for name in channel.receive(Fetch).names:
            channel.send_tensor(tensors.pop(name))
        del tensors
        following = experiment.cases[min(index + 1, len(experiment.cases) - 1)]
        give_memory_back(entirely=experiment.in_turns or following.is_huge)


def _failure(error: Exception, device: str) -> Answer:
    if not (raised_by_the_op(error) or isinstance(error, torch.OutOfMemoryError) or context_is_lost(device)):
        traceback.print_exception(error)
        return Answer(crash=describe(error))
    return Answer(faults=[f"raised {describe(error)}"], cause=cause_of(error, device))


class _Variant:
    def __init__(self, experiment: Verify, task: ChildTask) -> None:
        assert experiment.patch is not None
        self._is_a_commit, self._device = experiment.whole_commit, task.device
        prepare(task)
        self._seal = Seal()
        self._probed = Probed(task, experiment.kernel, experiment.patch, experiment.places, removed=False)
        compile_ahead(experiment.cases, task, self._probed, with_reference=False)

    def answer(self, case: Case, order: Order) -> tuple[Answer, dict[str, torch.Tensor]]:
        version, spreads = self._probed.version, {}
        noting_threads = mock.patch.object(Thread, "start", autospec=True, side_effect=Thread.start)
        with self._probed.noting(case, order.probed) as reached, noting_threads as start:
            result = runs.run(case, version, self._device, after_decoy=order.closely)
        faults = ["starts a thread"] * (start.called and not self._is_a_commit and not case.is_compiled)
        faults += [f"returns {name} as a subclass of Tensor, which could put off its work" for name in result.impostors]
        habits = result.habits
        if order.closely:
            habits = runs.closer_look(case, version, self._device, result)
            # A commit may do its work by any means.
            habits = result.habits.model_copy(update={"retained": habits.retained}) if self._is_a_commit else habits
            faults += [f"replaces `{name}`" for name in self._seal.broken()]
        if (order.closely or self._device == "cuda") and not case.is_huge and not case.is_compiled:
            again = runs.run(case, version, self._device)
            habits = habits.model_copy(update={"unrepeatable": runs.differing(result, again)})
            spreads = runs.spreads(result, again, habits.unrepeatable) if self._is_a_commit else {}
        habits = habits.model_copy(update={"stashed": set()}) if self._is_a_commit else habits
        outlines = runs.outlines(result.tensors)
        return Answer(
            tensors=outlines, habits=habits, spreads=spreads, faults=faults, reached=sorted(reached)
        ), result.tensors
