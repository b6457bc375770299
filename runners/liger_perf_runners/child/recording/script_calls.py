"""Records the calls to the op that the benchmark script makes, for its own model and each in the registry."""

import re
from typing import Any

import torch

from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.recording.catching import OpCall, catching, refuse_if_crowded_out
from liger_perf_runners.child.recording.script_plans import ScriptPlan, plans_of, registry_of
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case, ScriptCases, ScriptPoint, growing_axis
from liger_perf_workflows.cases.size_relations import Axis
from liger_perf_workflows.lab.experiments import RecordScript
from liger_perf_workflows.liger.paths import Folder, locate
from liger_perf_workflows.record import Refusal


def record_script(experiment: RecordScript, task: ChildTask) -> ScriptCases:
    kernel, by_model = experiment.kernel, {}
    version = Version(task, kernel)
    plan, provider, call = find_op(task, version, kernel)
    times_op_alone = all(arg.is_leaf for arg in call.args if torch.is_tensor(arg))
    del call
    with catching(version.ops()):
        own = _record(task, plan, provider, None, plan.x_values)
        for model in registry_of(task):
            try:
                its = next(each for each in plans_of(task, version, kernel, model) if provider in each.providers)
                by_model[model] = _record(task, its, provider, model, its.x_values[: len(plan.x_values)])
            except (Exception, SystemExit) as error:
                # Some scripts take no `--model`, and some models don't fit or lack a size that the script needs.
                refuse_if_crowded_out(error)
    named = _named_sizes(plan, own)
    axes = _axes(named, own)
    further = _further_axes({name: values for name, values in named.items() if name not in axes}, own)
    sizes = {name: size for name, size in plan.config.items() if type(size) is int and name not in {*axes, *further}}
    return ScriptCases(
        own=own, by_model=by_model, axes=axes, further_axes=further, other_sizes=sizes, times_op_alone=times_op_alone
    )


def find_op(task: ChildTask, version: Version, kernel: str) -> tuple[ScriptPlan, str, OpCall]:
    """The first of the script's plans and providers that calls the op, and its call at the smallest size."""
    files, cause = locate(kernel, Folder(task.checkout)), "it has no Liger provider"
    if not version.ops():
        raise Refusal(f"`{files.main}` defines no `torch.autograd.Function`, so there is no op to call.")
    with catching(version.ops()):
        for plan in plans_of(task, version, kernel, None):
            for provider in plan.liger_providers:
                try:
                    (call := plan.run_until_caught(plan.x_values[0], provider, task)).case("")
                except Exception as error:
                    refuse_if_crowded_out(error)
                    cause = describe(error)
                else:
                    return plan, provider, call
    raise Refusal(f"No call of the op could be recorded from `{files.script}`: {cause}")


def _record(task: ChildTask, plan: ScriptPlan, provider: str, model: str | None, xs: list[Any]) -> list[Case]:
    def record(x: Any) -> Case:
        case: Case = plan.run_until_caught(x, provider, task).case(model or "script")
        return case.model_copy(update={"point": ScriptPoint(model=model, x=x, provider=provider)})

    cases = [record(x) for x in xs]
    return [case.model_copy(update={"row_axis": growing_axis(cases)}) for case in cases]


def _named_sizes(plan: ScriptPlan, cases: list[Case]) -> dict[str, list[Any]]:
    named = {name: [value] * len(cases) for name, value in plan.config.items() if type(value) is int}
    named |= {re.sub(r"\W+", "_", name.lower()): plan.x_values for name in plan.x_names}
    if "sequence_length" in named:
        named["seq_len"] = named["sequence_length"]
    return named


def _axes(named: dict[str, list[Any]], cases: list[Case]) -> dict[str, Axis]:
    sizes: dict[Axis, list[int]] = {"rows": [case.rows for case in cases], "width": [case.width for case in cases]}
    return {name: axis for name, values in named.items() for axis in sizes if values == sizes[axis]}


def _further_axes(named: dict[str, list[Any]], cases: list[Case]) -> dict[str, tuple[int, int]]:
    """A size of 1, or one that two names have, could be any axis."""
    places = [(arg, axis) for arg, shape in cases[0].outline.shapes.items() for axis in range(len(shape))]
    sizes = {(arg, axis): [case.outline.shapes[arg][axis] for case in cases] for arg, axis in reversed(places)}
    clear = {name: values for name, values in named.items() if list(named.values()).count(values) == 1}
    return {
        name: place for name, values in clear.items() for place in sizes if values == sizes[place] != [1] * len(cases)
    }
