"""Runs the original, a reference and the variant on each case, and measures how they differ."""

import copy
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch

from liger_perf_runners.assignment import Assignment
from liger_perf_runners.worker.bench import Bench
from liger_perf_runners.worker.calls import Call, Contender, Inputs
from liger_perf_runners.worker.edited_lines import EditedLines
from liger_perf_runners.worker.errors import errors, same_non_finite
from liger_perf_runners.worker.failures import describe
from liger_perf_runners.worker.launches import watching
from liger_perf_runners.worker.tensors import new_memory_holds
from liger_perf_runners.worker.versions import Version
from liger_perf_workflows.cases import HALF_PRECISION, Case
from liger_perf_workflows.experiments import CaseCheck, Evidence, TensorCheck, Verify

_HALF = (torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class _Results:
    tensors: dict[str, torch.Tensor]
    overwritten: set[str]


def verify(experiment: Verify, assignment: Assignment) -> Evidence:
    assert experiment.patch is not None
    bench = Bench(assignment, experiment.kernel)
    lines = EditedLines(experiment.patch)
    variant = Version(assignment, experiment.kernel, experiment.patch, lines.instrument)

    def contenders_of(inputs: Inputs) -> dict[int, Contender]:
        versions = ((inputs, bench.original), (_for_reference(inputs), bench.original), (inputs, variant))
        return {index: partial(values.call, version) for index, (values, version) in enumerate(versions)}

    if not bench.dry:
        bench.precompile(experiment.cases, contenders_of)
    checks = []
    for case in experiment.cases:
        checks.append(_check(case, assignment.device, bench.original, variant, lines))
        # One fault settles it, and may have left the GPU's context unusable.
        if checks[-1].faults:
            break
    return Evidence(cases=checks, edited_lines=lines.ran)


def _check(case: Case, device: str, original: Version, variant: Version, lines: EditedLines) -> CaseCheck:
    try:
        inputs = Inputs(case, device, original)
        expected, reference = _run(inputs, original), _run(_for_reference(inputs), original)
    except Exception as error:
        if device == "cuda":
            torch.cuda.synchronize()  # Raises if the context is lost, so that no later case is skipped unseen.
        return CaseCheck(case=case, original_failure=describe(error))
    lines.watching = True
    try:
        with watching(lines.launched):
            actual = _run(inputs, variant)
    except Exception as error:
        return CaseCheck(case=case, faults=[f"it raised {describe(error)}"])
    finally:
        lines.watching = False
    if faults := list(_faults(actual, expected)):
        return CaseCheck(case=case, faults=faults)
    tensors = [
        TensorCheck(
            name=name,
            epsilon=torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else 0,
            original=errors(tensor, reference.tensors[name]),
            variant=errors(actual.tensors[name], reference.tensors[name]),
        )
        for name, tensor in expected.tensors.items()
    ]
    return CaseCheck(case=case, tensors=tensors)


def _faults(actual: _Results, expected: _Results) -> Iterator[str]:
    for name in sorted(actual.overwritten - expected.overwritten):
        yield f"it overwrites {name}, which the original leaves alone"
    for name in sorted(actual.tensors.keys() ^ expected.tensors.keys()):
        yield f"{name} is {'missing' if name in expected.tensors else 'new'}"
    for name, wanted in expected.tensors.items():
        if (got := actual.tensors.get(name)) is None:
            continue
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            yield f"{name} is {tuple(got.shape)} {got.dtype}, not {tuple(wanted.shape)} {wanted.dtype}"
        elif not same_non_finite(got, wanted):
            yield f"{name} has unwritten, NaN or infinite elements other than the original's"


def _run(inputs: Inputs, version: Version) -> _Results:
    call = inputs.call(version)
    with new_memory_holds(float("nan")):
        call.forward()
        # Backward may reuse an output's memory.
        tensors = {f"output {index}": output.detach().clone() for index, output in enumerate(call.outputs)}
        call.backward()
    names = _argument_names(call, getattr(version.module, inputs.case.op))
    for leaf, gradient in zip(call.leaves, call.gradients, strict=False):
        if gradient is not None:
            tensors[f"the gradient of {names[id(leaf)]}"] = gradient
    pairs = zip([*call.args, *call.upstream], [*inputs.args, *inputs.upstream], strict=True)
    overwritten = {names[id(used)] for used, given in pairs if torch.is_tensor(used) and not torch.equal(used, given)}
    return _Results(tensors, overwritten)


def _argument_names(call: Call, op: type[torch.autograd.Function]) -> dict[int, str]:
    declared = dict(enumerate(name for name in inspect.signature(op.forward).parameters if name != "ctx"))
    names = {id(arg): f"`{declared.get(index, index)}`" for index, arg in enumerate(call.args)}
    return names | {id(each): "the upstream gradient" for each in call.upstream}


def _for_reference(inputs: Inputs) -> Inputs:
    """Liger has no fp64 path. So 16-bit inputs are raised to fp32, and fp32 inputs move by one unit in the
    last place, which shows how much of a difference rounding alone can make."""
    has_half = any(spec.dtype in HALF_PRECISION for spec in inputs.case.tensors)

    def change(value: object) -> object:
        if isinstance(value, torch.dtype):
            return torch.float32 if value in _HALF else value
        if not isinstance(value, torch.Tensor) or not value.is_floating_point():
            return value
        if has_half:
            return value.float()
        generator = torch.Generator(value.device).manual_seed(0)
        towards = torch.randn(value.shape, device=value.device, generator=generator).sign_() * torch.inf
        return value.clone().copy_(torch.nextafter(value, towards.nan_to_num(0)).where(value != 0, value))

    changed = copy.copy(inputs)
    changed.args = [change(arg) for arg in inputs.args]
    changed.upstream = [change(each) for each in inputs.upstream]  # type: ignore[misc]
    return changed
