"""Records the calls to the op that the benchmark script makes, for its own model and each in the registry."""

import inspect
import re
from contextlib import suppress
from typing import Any

import torch

from liger_perf_runners.assignment import Assignment
from liger_perf_runners.worker.failures import describe
from liger_perf_runners.worker.script_plans import Caught, ScriptPlan, plans_of, registry_models
from liger_perf_runners.worker.tensors import Unrecordable, record_case
from liger_perf_runners.worker.versions import Version
from liger_perf_workflows.cases import Case, ScriptCases, ScriptPoint, growing_axis
from liger_perf_workflows.experiments import RecordScript
from liger_perf_workflows.naming import script_file
from liger_perf_workflows.patch import kernel_file
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.ties import Axis


def catch_calls(version: Version, kernel: str) -> None:
    """From now on, a call of one of the kernel's ops raises `Caught` with the op's name and arguments."""

    def catch(op: Any, *args: Any, **kwargs: Any) -> None:
        if any(map(torch.is_autocast_enabled, ("cuda", "cpu"))):
            raise Unrecordable("the call is made under autocast, which a case doesn't hold")
        if kwargs:
            # PyTorch takes them only for a `forward` that has no `ctx`, and passes them on in order.
            (bound := inspect.signature(op.forward).bind(*args, **kwargs)).apply_defaults()
            args = bound.args
        raise Caught((op.__name__, args))

    if not version.ops():
        raise Refusal(f"`{kernel_file(kernel)}` defines no `torch.autograd.Function`, so there is no op to call.")
    for op in version.ops().values():
        op.apply = classmethod(catch)


def record_script(experiment: RecordScript, assignment: Assignment) -> ScriptCases:
    kernel = experiment.kernel
    catch_calls(version := Version(assignment, kernel), kernel)
    plan, provider, times_op_alone = _find_op(assignment, version, kernel)
    own = _record(assignment, plan, provider, None, plan.x_values)
    by_model = {}
    for model in registry_models(assignment):
        # Some scripts take no `--model`, and some models don't fit or lack a size that the script needs.
        with suppress(Exception, SystemExit):
            its = next(each for each in plans_of(assignment, version, kernel, model) if provider in each.providers)
            by_model[model] = _record(assignment, its, provider, model, its.x_values[: len(plan.x_values)])
    axes = _axes(plan, own)
    sizes = {name: value for name, value in plan.config.items() if type(value) is int and name not in axes}
    return ScriptCases(own=own, by_model=by_model, axes=axes, other_sizes=sizes, times_op_alone=times_op_alone)


def _find_op(assignment: Assignment, version: Version, kernel: str) -> tuple[ScriptPlan, str, bool]:
    cause = "it has no Liger provider"
    for plan in plans_of(assignment, version, kernel, None):
        for provider in plan.liger_providers:
            try:
                op, args = plan.run_until_caught(plan.x_values[0], provider, assignment)
                record_case(op, args, "")
            except Exception as error:
                cause = describe(error)
            else:
                return plan, provider, all(arg.is_leaf for arg in args if torch.is_tensor(arg))
    raise Refusal(f"No call of the op could be recorded from `{script_file(kernel)}`: {cause}")


def _record(assignment: Assignment, plan: ScriptPlan, provider: str, model: str | None, xs: list[Any]) -> list[Case]:
    def record(x: Any) -> Case:
        op, args = plan.run_until_caught(x, provider, assignment)
        point = ScriptPoint(model=model, x=x, provider=provider)
        return record_case(op, args, model or "script").model_copy(update={"point": point})

    cases = [record(x) for x in xs]
    return [case.model_copy(update={"row_axis": growing_axis(cases)}) for case in cases]


def _axes(plan: ScriptPlan, cases: list[Case]) -> dict[str, Axis]:
    named = {name: [value] * len(cases) for name, value in plan.config.items() if type(value) is int}
    named |= {re.sub(r"\W+", "_", name.lower()): plan.x_values for name in plan.x_names}
    if "sequence_length" in named:
        named["seq_len"] = named["sequence_length"]
    sizes: dict[Axis, list[int]] = {"rows": [case.rows for case in cases], "width": [case.width for case in cases]}
    return {name: axis for name, values in named.items() for axis in sizes if values == sizes[axis]}
