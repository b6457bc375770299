"""`exp` becomes a scaled `exp2`, the instruction that the hardware has."""

from collections.abc import Iterator

from libcst import parse_expression

from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.source.syntax import operand

_CONSTANT = "_LOG2_E"
# A kernel may read a global only if it is a constexpr.
_DEFINITION = f"{_CONSTANT} = tl.constexpr(1.4426950408889634)"


def _find(project: Project) -> Iterator[Rewrite]:
    for kernel in project.kernels:
        is_defined = _DEFINITION in project.sources[kernel.path]
        # A plain number has no dtype to give the product.
        calls = [each for each in kernel.calls("tl.exp") if len(each.args) == 1 and kernel[each].uses("tl.load")]
        if not calls or not (is_defined or project.is_free(kernel.path, _CONSTANT)):
            continue
        edits = Edits()
        for call in calls:
            edits.change(call, lambda each: parse_expression(f"tl.exp2({operand(each.args[0].value)} * {_CONSTANT})"))
        if not is_defined:
            first = next(each.function for each in project.kernels if each.path == kernel.path)
            edits.before(first, f"\n{_DEFINITION}")
        yield Rewrite(kernel.name, edits)


RULE = Rule(
    name="exp2",
    technique="exp2 for exp",
    hypothesis="exp2 is one instruction, where exp also guards against results too small for a normal float.",
    answers=(Cause.REGISTERS,),
    find=_find,
)
