"""When a size is the op's to change. A caller who names it, or a number that it follows from, has a reason."""

import libcst as cst

from liger_perf_workflows.proposers.host_sizes.choices import defaults_of
from liger_perf_workflows.proposers.host_sizes.knobs import Knob
from liger_perf_workflows.source.flow import Flow
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.source.syntax import code, find


def left_to_the_op(knob: Knob, project: Project) -> list[str] | None:
    """The conditions that say so. None if the job's own calls name the size, or if no condition can tell."""
    choice, values = knob.choice, {str(each.value) for each in knob.chosen.values()}
    if (parameter := choice.parameter) is None:
        return [f"{name} is None" if its == "None" else f"{name} == {its}" for name, its in choice.dials.items()]
    public = [each for each in _outermost(project) if parameter in each.parameters]
    defaults = [defaults_of(each).get(parameter) for each in (choice.host, *public)]
    is_required = None in defaults[1:]
    replaces_none = defaults[0] == "None" and choice.host in public and not choice.is_set_there
    if is_required or replaces_none or any(its and its.isdigit() and {its} != values for its in defaults):
        return None
    if len(values) == 1:
        return [f"{choice.name} == {defaults[0] if str(defaults[0]).isupper() else values.pop()}"]
    return None if public else []


def _outermost(project: Project) -> list[Flow]:
    """No other function of the op's files calls these."""
    calls = (each for host in project.hosts for each in find(host.function, cst.Call))
    called = {code(each.func).rpartition(".")[2] for each in calls}
    return [host for host in project.hosts if host.name not in called or host.parameters[:1] == ["ctx"]]
