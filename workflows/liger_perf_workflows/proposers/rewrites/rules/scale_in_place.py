"""A gradient that forward has already computed is scaled where it is, unless the graph is kept for another pass."""

from collections.abc import Iterator

import libcst as cst

from liger_perf_workflows.optimize.diagnosis import Cause
from liger_perf_workflows.proposers.rewrites.edits import Edits
from liger_perf_workflows.proposers.rewrites.flow import Flow
from liger_perf_workflows.proposers.rewrites.project import Project
from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.proposers.rewrites.syntax import code, find, operand
from liger_perf_workflows.proposers.rewrites.tensors import NEW_TENSORS
from liger_perf_workflows.proposers.rewrites.values import Value, literal, parameter, unpacked, value

# PyTorch has no public way to ask. Outside a backward pass it says that the graph is kept.
_GRAPH_IS_KEPT = "torch._C._autograd._get_current_graph_task_keep_graph()"


def _find(project: Project) -> Iterator[Rewrite]:
    for backward in project.hosts:
        if backward.name != "backward" or (forward := _sibling(project, backward, "forward")) is None:
            continue
        for host, passed in _reached_from(project, backward):
            if _GRAPH_IS_KEPT in code(host.function):
                continue
            for exit_, product, saved, scale in _scaled_returns(host):
                upstream = set(map(parameter, backward.parameters[1:]))
                is_upstream = any(passed.get(each, each) in upstream for each in host[scale].alternatives)
                if is_upstream and _is_own(project, forward, passed.get(host[saved], host[saved])):
                    edits, scaled = Edits(), cst.parse_expression(f"{operand(saved)}.mul_({code(scale)})")
                    edits.before(
                        host.statement(exit_),
                        f"if not {_GRAPH_IS_KEPT}:\n"
                        f"    # No later backward pass can read {code(saved)}, so it needs no copy.\n"
                        f"    {code(cst.ensure_type(exit_.deep_replace(product, scaled), cst.Return))}",
                    )
                    yield Rewrite(host.name, edits)
                    break


def _sibling(project: Project, method: Flow, name: str) -> Flow | None:
    classes = [each for each in project.modules[method.path].body if isinstance(each, cst.ClassDef)]
    methods = next((each.body.body for each in classes if method.function in each.body.body), ())
    return next((each for each in project.hosts if each.name == name and each.function in methods), None)


def _function(project: Project, caller: Flow, call: Value) -> Flow | None:
    return next((each for each in project.hosts if (each.path, each.name) == (caller.path, call.op)), None)


def _reached_from(project: Project, backward: Flow) -> Iterator[tuple[Flow, dict[Value, Value]]]:
    """The method, and each function that it alone calls, with what it passes for the parameters."""
    yield backward, {}
    for call in (backward[each] for each in find(backward.function.body, cst.Call)):
        if (host := _function(project, backward, call)) and sum(
            len(each.calls(call.op)) for each in project.hosts
        ) == 1:
            given = {parameter(name): call.given(place, name) for place, name in enumerate(host.parameters)}
            yield host, {name: passed for name, passed in given.items() if passed}


def _scaled_returns(host: Flow) -> Iterator[tuple[cst.Return, cst.CSTNode, cst.BaseExpression, cst.BaseExpression]]:
    """`return scale * gradient`, where another branch returns the gradient as it is: so it has the result's shape."""
    for exit_ in find(host.function, cst.Return):
        results = [each.value for each in exit_.value.elements] if isinstance(exit_.value, cst.Tuple) else [exit_.value]
        for product in (each for each in results if isinstance(each, cst.BinaryOperation)):
            for saved, scale in ((product.left, product.right), (product.right, product.left)):
                is_read_once = sum(exit_ in host.around(each) for each in host.reads(host[saved])) == 1
                if host[product].op == "Multiply" and is_read_once and host[saved] in host.results():
                    yield exit_, product, saved, scale


def _is_own(project: Project, forward: Flow, tensor: Value) -> bool:
    """Whether it is a saved tensor that forward made, and that no caller can hold."""
    saves = [forward[each].args[1:] for each in forward.calls(".save_for_backward()")]
    if tensor.op not in ("unpacked", "Subscript") or tensor.args[0].op != ".saved_tensors" or len(saves) != 1:
        return False
    saved = next((its for place, its in enumerate(saves[0]) if _is_item(tensor, place, len(saves[0]))), None)
    # A list that is unpacked into the call may have grown since it was made.
    if saved is None or any(each.op == "keyword" for each in saves[0]):
        return False
    saved = saved.args[0] if saved.op == ".detach()" else saved
    is_output = any(saved in (each, *each.args) for each in forward.results())
    return not is_output and _is_new(project, forward, saved)


def _is_item(item: Value, place: int, count: int) -> bool:
    return item in (unpacked(item.args[0], place, count), value("Subscript", item.args[0], literal(place)))


def _is_new(project: Project, host: Flow, tensor: Value) -> bool:
    if tensor.op != "unpacked":
        return all(each.op in NEW_TENSORS for each in tensor.alternatives)
    call, place = tensor.args[0], int(tensor.text.split()[0])
    if call.op == "dispatch":
        # A backend returns a new tensor or one that it was given, and what it may overwrite is given as a clone.
        return any(each.op == ".clone()" for given in call.args for each in given.alternatives)
    function = _function(project, host, call)
    return function is not None and all(
        each.op == "Tuple" and each.args.count(each.args[place]) == 1 and _is_new(project, function, each.args[place])
        for each in function.returned()
    )


RULE = Rule(
    name="scale-in-place",
    technique="the gradient scaled in place",
    hypothesis="The saved gradient is dead once it is scaled, so backward needs no second tensor of its size.",
    answers=(Cause.HELPER_PASSES,),
    find=_find,
    saves_memory=True,
)
