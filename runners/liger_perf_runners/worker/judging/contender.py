"""The process that runs the variant. It never sees the original's results, and decides nothing."""

from threading import Thread
from unittest import mock

import torch

from liger_perf_runners.assignment import Assignment
from liger_perf_runners.worker.failures import describe
from liger_perf_runners.worker.judging import runs
from liger_perf_runners.worker.judging.another_commit import AnotherCommit
from liger_perf_runners.worker.judging.channel import Channel
from liger_perf_runners.worker.judging.edited_lines import EditedLines
from liger_perf_runners.worker.judging.idle_memory import give_memory_back
from liger_perf_runners.worker.judging.messages import Answer, Fetch, Order
from liger_perf_runners.worker.judging.preparation import compile_ahead
from liger_perf_runners.worker.launches import watching
from liger_perf_runners.worker.tampering import Seal
from liger_perf_runners.worker.tensors import laid_out, make_arguments
from liger_perf_runners.worker.versions import Version
from liger_perf_workflows.cases import Case, Twist
from liger_perf_workflows.experiments import Verify
from liger_perf_workflows.patch import Patch


def contend(channel: Channel, experiment: Verify, assignment: Assignment) -> None:
    contender = _Contender(experiment, assignment)
    while True:
        index = (order := channel.receive(Order)).index
        try:
            answer, tensors = contender.answer(experiment.cases[index], order.closely)
        except Exception as error:
            answer, tensors = Answer(faults=[f"raised {describe(error)}"]), {}
        give_memory_back(entirely=experiment.in_turns)
        channel.send(answer)
        for name in channel.receive(Fetch).names:
            channel.send_tensor(tensors.pop(name))
        del tensors
        following = experiment.cases[min(index + 1, len(experiment.cases) - 1)]
        give_memory_back(entirely=experiment.in_turns or following.is_huge)


class _Contender:
    def __init__(self, experiment: Verify, assignment: Assignment) -> None:
        assert experiment.patch is not None
        self._experiment, self._assignment, self._device = experiment, assignment, assignment.device
        # A commit also edits lines that belong to other kernels.
        self._lines = EditedLines(Patch(files={}) if experiment.whole_commit else experiment.patch)
        self._commit = AnotherCommit(Version(assignment, experiment.kernel)) if experiment.whole_commit else None
        self._seal = Seal()
        self._version = compile_ahead(experiment, assignment, experiment.patch, self._lines.instrument)

    def answer(self, case: Case, closely: bool) -> tuple[Answer, dict[str, torch.Tensor]]:
        faults, spreads = [], {}
        if case.twist is Twist.COMPILED:
            # The probes on edited lines would break the graph.
            plain = Version(self._assignment, self._experiment.kernel, self._experiment.patch)
            result = runs.run(case, plain, self._device)
        else:
            noting_threads = mock.patch.object(Thread, "start", autospec=True, side_effect=Thread.start)
            with self._lines.noting(), watching(self._lines.launched), noting_threads as start:
                result = self._after_decoy(case) if closely else runs.run(case, self._version, self._device)
            faults += ["starts a thread"] * (start.called and not self._commit)
        faults += [f"returns {name} as a subclass of Tensor, which could put off its work" for name in result.impostors]
        habits = result.habits
        if closely:
            habits = runs.closer_look(case, self._version, self._device, result)
            faults += [f"replaces `{name}`" for name in self._seal.broken()]
        if (closely or self._device == "cuda") and not case.is_huge and case.twist is not Twist.COMPILED:
            again = runs.run(case, self._version, self._device)
            habits = habits.model_copy(update={"unrepeatable": runs.differing(result, again)})
            spreads = runs.spreads(result, again, habits.unrepeatable) if self._commit else {}
        described = {name: runs.in_words(tensor) for name, tensor in result.tensors.items()}
        answer = Answer(tensors=described, habits=habits, spreads=spreads, faults=faults, edited_lines=self._lines.ran)
        if self._commit:
            return self._commit.in_the_originals_terms(case, self._version, answer, result.tensors)
        return answer, result.tensors

    def _after_decoy(self, case: Case) -> runs.Run:
        """Calls it on other values first, in the very same tensors, so that a remembered result is wrong."""
        args = [laid_out(arg, case.twist) for arg in make_arguments(case, self._device, seed=1)]
        runs.run(case, self._version, self._device, args=args)
        for used, wanted in zip(args, make_arguments(case, self._device), strict=True):
            if torch.is_tensor(used):
                used.data.copy_(wanted)
        return runs.run(case, self._version, self._device, args=args)
