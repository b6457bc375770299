"""A 0-dimensional upstream gradient that the host has already waited for scales the gradient as a Python number.

PyTorch vectorizes a product with a number, but not one with a broadcast tensor.
"""

from collections.abc import Iterator

import libcst as cst

from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.flow import Flow, leaves
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.source.syntax import code, find, otherwise, statements
from liger_perf_workflows.source.values import Value


def _find(project: Project) -> Iterator[Rewrite]:
    for host in project.hosts:
        for check in find(host.function, cst.If):
            test = host.values.get(check.test)
            # `torch.equal` synchronizes, so reading the value adds no wait.
            if test is None or test.op != "torch.equal" or not leaves(statements(check)):
                continue
            if check not in statements(host.function) or isinstance(check.orelse, cst.If):
                continue
            body = statements(host.function)
            rest = [*otherwise(check), *body[body.index(check) + 1 :]]
            uses = [each for each in host.reads(test.args[0]) if any(its in rest for its in host.around(each))]
            if uses and len({each.value for each in uses}) == 1 and all(_only_scales(host, each) for each in uses):
                edits, name = Edits(), code(uses[0])
                edits.before(
                    rest[0],
                    f"if {name}.dim() == 0 and not {name}.requires_grad:\n"
                    "    # The check above has already synchronized, and a product with a number is vectorized.\n"
                    f"    {name} = {name}.item()",
                )
                yield Rewrite(host.name, edits)


def _only_scales(host: Flow, use: cst.Name) -> bool:
    """It multiplies something that the function also returns as it is, and that is therefore a tensor."""
    user = host.parent(use)
    match host.values.get(host.parent(user) if isinstance(user, cst.Arg) else user):
        case Value("Multiply" | ".mul_()", (first, second)):
            other = second if first is host[use] else first
            return other is not host[use] and other in host.results()
    return False


RULE = Rule(
    name="scale-by-number",
    technique="the gradient scaled by a number",
    hypothesis="A product with a broadcast tensor runs below a copy's speed, and one with a number doesn't.",
    answers=(Cause.HELPER_PASSES,),
    find=_find,
)
