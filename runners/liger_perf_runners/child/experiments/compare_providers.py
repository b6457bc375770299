"""Checks each provider of an op against Liger's Triton kernel, and times those that agree with it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from liger_perf_runners.child.ops.backends import backend_op, pinned_to
from liger_perf_runners.child.ops.calls import Call, Contender, Inputs, leaves_of
from liger_perf_runners.child.ops.tensor_errors import errors, same_non_finite
from liger_perf_runners.child.timing.pytorch_providers import COMPILED_PYTORCH, PytorchProviders
from liger_perf_runners.child.timing.session import TimingSession
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.child.toolchain.launch_hooks import function_of, watching
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.experiments import CompareProviders, Measure, ProviderResults, Providers
from liger_perf_workflows.lab.readings import Reading
from liger_perf_workflows.liger.paths import Folder, locate
from liger_perf_workflows.liger.providers import BACKENDS, COMPILED, LIGER, PYTORCH
from liger_perf_workflows.record import Refusal

# Relative to the tensor's size. PyTorch rounds after each step, so the judge's bounds would call it wrong.
_MEAN_ERROR_16_BIT, _MEAN_ERROR_FP32 = 0.03, 0.001
_WORST_ROW_FACTOR = 4
_PYTORCH_NAMES = {"pytorch": PYTORCH, COMPILED_PYTORCH: COMPILED}

Results = dict[str, torch.Tensor]


class _Unchecked(Exception):
    pass


def compare_providers(experiment: CompareProviders, task: ChildTask) -> Providers:
    field = _Field(experiment, task)
    return Providers(cases=[field.compare(case) for case in experiment.cases])


def read_those_that_fit(
    timing: TimingSession, contenders: dict[str, Contender], rounds: int
) -> tuple[dict[str, Reading], dict[str, str]]:
    """Each provider's memory and times, and why any was left out. Without Liger's there is nothing to compare with."""
    readings, left_out = {}, {}
    for name, contender in contenders.items():
        try:
            readings[name] = timing.inspect(contender, compiled=name == COMPILED)
        except torch.OutOfMemoryError as error:
            left_out[name] = describe(error)
    while LIGER in readings:
        try:
            return timing.time(contenders, readings, rounds), left_out
        except torch.OutOfMemoryError as error:
            hungriest = max(readings.keys() - {LIGER}, key=lambda name: readings[name].peak_bytes, default=LIGER)
            left_out[hungriest] = describe(error)
            del readings[hungriest]
    return {}, left_out


class _Field:
    def __init__(self, experiment: CompareProviders, task: ChildTask) -> None:
        self._experiment, self._task, self._kernel = experiment, task, experiment.kernel
        self._timing = None if task.simulated else TimingSession(task, self._kernel)
        self._liger = pinned_to("triton", task, self._kernel)
        self._backends = {name: pinned_to(name, task, self._kernel) for name in BACKENDS}
        self._is_scripted = bool(experiment.pytorch and experiment.pytorch.or_the_script)
        wanted = Measure(
            kernel=self._kernel, cases=[], pytorch=experiment.pytorch, compiled_pytorch=self._timing is not None
        )
        self._providers = PytorchProviders(wanted, task, self._liger)

    def compare(self, case: Case) -> ProviderResults:
        try:
            inputs = Inputs(case, self._task.device, self._liger)
            liger = partial(inputs.call, self._liger)
            expected = _results(liger())
        except Exception as error:
            return ProviderResults(case=case, remarks={LIGER: describe(error)})
        providers = {_PYTORCH_NAMES[name]: each for name, each in self._providers.contenders(inputs).items()}
        remarks = {_PYTORCH_NAMES[name]: cause for name, cause in self._providers.failures.items()}
        contenders: dict[str, Contender] = {LIGER: liger}
        right = [LIGER]
        for name in (*providers, *BACKENDS):
            try:
                if name in BACKENDS:
                    contenders[name] = self._checked_backend(name, inputs, expected)
                else:
                    contenders[name] = self._checked_pytorch(providers[name], inputs, expected)
                right.append(name)
            except _Unchecked as cause:
                contenders[name], remarks[name] = providers[name], str(cause)
            except Exception as error:
                remarks[name] = describe(error)
        del expected
        if self._timing is None:
            return ProviderResults(case=case, right=right, remarks=remarks)
        readings, left_out = read_those_that_fit(self._timing, contenders, self._experiment.rounds)
        return ProviderResults(case=case, right=right, readings=readings, remarks=remarks | left_out)

    def _checked_backend(self, name: str, inputs: Inputs, expected: Results) -> Contender:
        version = self._backends[name]
        op = backend_op(name, version, self._task, self._kernel, inputs.case)

        def contender() -> Call:
            version.activate()
            return inputs.call_of(op)

        borrowed = []

        def note(kernel: Any, *_: Any) -> bool:
            if function_of(kernel).__code__.co_filename.endswith(locate(self._kernel, Folder(self._task.checkout)).own):
                borrowed.append(kernel.__name__)
            return True

        with watching(note):
            results = _results(contender())
        if borrowed:
            raise Refusal(f"It falls back to Liger's Triton kernel `{borrowed[0]}`.")
        _must_agree(results, expected, inputs.case)
        return contender

    def _checked_pytorch(self, contender: Contender, inputs: Inputs, expected: Results) -> Contender:
        if not self._is_scripted:
            _must_agree(_results(contender()), expected, inputs.case)
            return contender
        # The script makes its own inputs for each provider, so those that came out the same are looked for.
        try:
            ours, theirs = _with_leaves(self._providers.scripted_liger(inputs)()), _with_leaves(contender())
            # Before backward, in which Liger may overwrite them.
            twins = dict(_twins(theirs.leaves, ours.leaves))
            expected, results = _results(ours, forward=False), _results(theirs, forward=False)
        except Exception as error:
            raise _Unchecked(f"Not checked. {describe(error)}") from error
        outputs = {name: each for name, each in expected.items() if name.startswith("output")}
        wanted = {_gradient(a): expected[_gradient(b)] for a, b in twins.items() if _gradient(b) in expected}
        try:
            _must_agree(results, outputs | wanted, inputs.case)
        except Refusal:
            if len(twins) == len(theirs.leaves):
                raise
            raise _Unchecked("Not checked: the script gives it other inputs than it gives Liger.") from None
        return contender


def _with_leaves(call: Call) -> Call:
    call.forward()
    call.leaves = leaves_of([output for output in call.outputs if output.requires_grad])
    return call


def _twins(first: list[torch.Tensor], second: list[torch.Tensor]) -> Iterator[tuple[int, int]]:
    for index, leaf in enumerate(first):
        yield from ((index, at) for at, each in enumerate(second) if torch.equal(each, leaf))


def _gradient(index: int) -> str:
    return f"gradient {index}"


def _results(call: Call, forward: bool = True) -> Results:
    if forward:
        call.forward()
    # Backward may reuse an output's memory.
    outputs = {f"output {index}": each.detach().clone() for index, each in enumerate(call.outputs)}
    call.backward()
    return outputs | {_gradient(index): each for index, each in enumerate(call.gradients) if each is not None}


def _must_agree(results: Results, expected: Results, case: Case) -> None:
    allowed = _MEAN_ERROR_16_BIT if case.has_half else _MEAN_ERROR_FP32
    for name, wanted in expected.items():
        if name not in results or results[name].numel() != wanted.numel():
            raise Refusal(f"Wrong: its {name} is missing or has another size than Liger's.")
        got = results[name].reshape(wanted.shape)
        if not same_non_finite(got, wanted):
            raise Refusal(f"Wrong: its {name} has NaN or infinite elements other than Liger's.")
        off = errors(got, wanted)
        if off.mean > allowed or off.worst_row > _WORST_ROW_FACTOR * allowed:
            raise Refusal(f"Wrong: its {name} is off by {off.mean:.1e}, and by {off.worst_row:.1e} in its worst row.")
