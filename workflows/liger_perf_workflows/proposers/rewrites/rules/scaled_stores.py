"""A result that PyTorch multiplies or divides by a number after the launch is scaled as the kernel stores it."""

from collections.abc import Iterator

import libcst as cst

from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.proposers.rewrites.scalings import Scaled, scaled_after
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits, comments
from liger_perf_workflows.source.full_writes import fills
from liger_perf_workflows.source.op_files import KernelCall, Project
from liger_perf_workflows.source.syntax import (
    argument,
    assignment,
    code,
    first_code,
    mentioned,
    operand,
    otherwise,
    simple,
    statements,
)
from liger_perf_workflows.source.tensors import ABOUT_A_TENSOR, UNFILLED, ZEROED
from liger_perf_workflows.source.triton_kernel import STORE, Access
from liger_perf_workflows.source.values import Value

_ROLES = {"*": "factor", "/": "divisor"}
# The kernel scales in fp32, which would cost a wider dtype some of its digits.
_FLOATS = {f"torch.{name}" for name in ("float32", "float", "float16", "half", "bfloat16")}


def _find(project: Project) -> Iterator[Rewrite]:
    for launch in project.sole_launches():
        edits, is_found = Edits(), False
        for pointer in dict.fromkeys(each.pointer for each in launch.kernel.writes):
            stores = launch.kernel.through(pointer)
            if (name := _new_result(launch, stores)) and (scaled := scaled_after(launch, name)):
                _fold(launch, stores, scaled, edits)
                is_found = True
        if is_found:
            yield Rewrite(launch.kernel.name, edits)


def _new_result(launch: KernelCall, stores: list[Access]) -> str | None:
    """The only variable that holds a new tensor of floats, all of whose values come from those stores."""
    host, passed, tensor = launch.host, launch.argument(stores[0].pointer), launch.given(stores[0].pointer)
    if not passed or not tensor or any(each.op != STORE for each in stores):
        return None
    if tensor.op not in UNFILLED and not (tensor.op in ZEROED and fills(launch, stores[0].pointer or "", tensor)):
        return None
    name, made = code(passed.value), [each for each in host.calls(tensor.op) if host[each] is tensor]
    if not any(assignment(host.statement(each)) == (name, each) for each in made):
        return None
    others = [each for each in host.reads(tensor) if each is not passed.value]
    early = [each for each in others if not host.runs_before(launch.statement, host.statement(each))]
    users = [host.values.get(host.parent(each)) for each in early]
    is_unseen = all(each and each.op in ABOUT_A_TENSOR for each in users)
    return name if is_unseen and _holds_floats(launch, tensor, stores) else None


def _holds_floats(launch: KernelCall, tensor: Value, stores: list[Access]) -> bool:
    if (dtype := tensor.given(None, "dtype")) and dtype.op != ".dtype":
        return dtype.text in _FLOATS
    stored = [launch.kernel[each.call].given(1, "value") for each in stores]
    return any(each and each.is_float for each in stored)


def _fold(launch: KernelCall, stores: list[Access], scaled: Scaled, edits: Edits) -> None:
    host, kernel = launch.host, launch.kernel
    name = f"{scaled.name}_{_ROLES[scaled.sign]}"
    while name in mentioned(host.function) | mentioned(kernel.function):
        name += "_"
    edits.add_parameter(kernel.function, f"{name}=1.0")
    narrowed = f"# torch.compile passes a float as fp64.\n{name} = tl.cast({name}, tl.float32)"
    edits.before(first_code(kernel.function), narrowed)
    for each in stores:
        stored = cst.ensure_type(argument(each.call, 1, "value"), cst.Arg).value
        edits.change(stored, lambda old: cst.parse_expression(f"{operand(old)} {scaled.sign} {name}"))

    gone = {host.statement(each) for each in scaled.nodes if _is_whole_statement(launch, each, scaled.name)}
    holders = {each for statement in gone for each in host.around(statement)}
    emptied = [each for each in scaled.after if each in holders and _is_emptied(each, gone)]
    gone = {*emptied, *(each for each in gone if not set(emptied).intersection(host.around(each)))}
    notes = [note for each in sorted(gone, key=host.place) for note in comments(each)]
    for statement in gone:
        edits.remove(statement)
    for node in scaled.nodes:
        if isinstance(node, cst.BaseExpression):
            edits.replace(node, scaled.name)
    edits.before(launch.statement, "\n".join([*notes, f"{name} = float({scaled.number})"]))
    edits.add_argument(launch.call, f"{name}={name}")


def _is_whole_statement(launch: KernelCall, scaling: cst.CSTNode, name: str) -> bool:
    is_in_place = isinstance(scaling, cst.AugAssign) or isinstance(launch.host.parent(scaling), cst.Expr)
    return is_in_place or assignment(launch.host.statement(scaling)) == (name, scaling)


def _is_emptied(statement: cst.BaseStatement, gone: set[cst.BaseStatement]) -> bool:
    """Nothing is left of it, in any branch."""
    if not isinstance(statement, cst.If):
        return statement in gone
    inside = [*statements(statement), *otherwise(statement)]
    return all(isinstance(simple(each), cst.Pass) or _is_emptied(each, gone) for each in inside)


RULE = Rule(
    name="scaled-stores",
    technique="the result scaled in the kernel",
    hypothesis="A product with a number costs the kernel nothing, and PyTorch a pass over the result and a copy of it.",
    answers=(Cause.HELPER_PASSES,),
    find=_find,
    saves_memory=True,
)
