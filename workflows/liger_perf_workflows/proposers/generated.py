"""The generator as a proposer: new kernels from the op's PyTorch definition, for the calls that it covers."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from textwrap import indent

from liger_perf_workflows.cases.case import Case, TensorSpec
from liger_perf_workflows.generator.host import DEVICE_GUARD, GeneratedOp
from liger_perf_workflows.generator.op_file import library_imports
from liger_perf_workflows.lab.formula_experiments import AnalyzeOp, OpAnalysis
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.liger.known_ops import KNOWN_OPS
from liger_perf_workflows.options.kernel_requests import Source
from liger_perf_workflows.proposers.launch_settings.field import Field
from liger_perf_workflows.proposers.launch_settings.result import Swept
from liger_perf_workflows.proposers.rewrites.screening import Screening
from liger_perf_workflows.proposers.widest_gain import widest_gain
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.revision import Change
from liger_perf_workflows.search.base import base_on
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.records import Variant
from liger_perf_workflows.source.op_files import Project

_HYPOTHESIS = (
    "These kernels were derived from the op's definition. Each pass reads its tensors once, narrow rows share a "
    "program, and backward recomputes what it needs. Other calls run the code that they ran before."
)


class Generator:
    name = "the generator"

    def propose(self, lab: Lab, notebook: Notebook) -> Iterator[Variant]:
        record = notebook.search_record
        # Only time could speak for this much new code.
        is_asked_for = notebook.request.only is Source.GENERATOR
        if (record.machine.simulated and not is_asked_for) or not notebook.ranking.allows(self.name):
            return
        if (places := KNOWN_OPS.places_in(record.shapes.headline)) is None:
            if is_asked_for:
                notebook.note("The generator has no variant. liger-perf has no PyTorch definition of this call.")
            return
        call = _Call(record.shapes.headline, places)
        try:
            swept = _swept(lab, notebook, call)
            if widest := widest_gain(swept, record):
                swept = _swept(lab, notebook, replace(call, widest=widest))
        except (Refusal, ExperimentFailed) as failure:
            notebook.note(f"The generator has no variant. {failure}")
            return
        clauses = swept.table.simplest()
        words = "kernels generated from the definition" + f" at widths up to {widest}" * bool(widest)
        yield base_on(lab, notebook, None).variant(
            notebook,
            proposer=self.name,
            changes=[Change(key=self.name, words=words), *swept.changes(clauses)],
            hypothesis=_HYPOTHESIS,
            sources=swept.trials.sources | swept.patch(clauses).sources,
            witnesses=[*swept.witnesses(clauses), record.shapes.headline],
        )


def _swept(lab: Lab, notebook: Notebook, call: "_Call") -> Swept:
    kernel, field = notebook.request.kernel, Field.of(notebook.search_record).up_to(call.widest)
    original = Project.of(kernel, lab)
    project = Project(call.written_into(original.sources, lab, kernel), original.others)
    return Screening(lab, notebook.ranking, original).sweep(project, field.cases, field.weights, field.heats)


@dataclass(frozen=True)
class _Call:
    case: Case
    # By the definition's parameter.
    places: dict[str, int]
    # Wider rows keep the old code.
    widest: int | None = None

    def written_into(self, sources: dict[str, str], lab: Lab, kernel: str) -> dict[str, str]:
        found = lab.run(AnalyzeOp(source=self._as_a_module()))
        if found.formula is None:
            raise Refusal(found.obstacle)
        # Liger's ops keep their first input's dtype, where PyTorch would promote it.
        outputs = [
            each.model_copy(update={"dtype_of": (found.formula.inputs[0].name,)}) for each in found.formula.outputs
        ]
        formula, numbers = (
            found.formula.model_copy(update={"outputs": outputs}),
            [each.name for each in found.op.numbers],
        )
        for path, source in sources.items():
            if function := _named(ast.parse(source).body, self.case.op):
                is_guarded, axes = f"import {DEVICE_GUARD}" in source, found.op.fixed_axes
                op = GeneratedOp(
                    formula, f"fused_{kernel}", numbers, is_guarded, axes, is_a_branch=True, widest=self.widest
                )
                return sources | {path: self._with_a_branch(source, function, op, found)}
        raise Refusal(f"`{self.case.op}` is not in the kernel's own files.")

    def _as_a_module(self) -> str:
        definition, read = KNOWN_OPS.lambda_of(self.case.op), KNOWN_OPS.names_read_by(self.case.op)
        given = {name: self.case.args[place] for name, place in self.places.items() if name in read}
        passed = ", ".join(f"{name}={name if name in given else None}" for name in self.places)
        return (
            f"import torch\nimport torch.nn.functional as F\n\ndefinition = {ast.unparse(definition)}\n"
            f"class Model(torch.nn.Module):\n    def forward(self, {', '.join(given)}):\n"
            f"        return definition({passed})\n"
            f"def get_inputs():\n    return [{', '.join(map(_example, given.values()))}]\n"
        )

    def _with_a_branch(self, source: str, function: ast.stmt, op: GeneratedOp, found: OpAnalysis) -> str:
        forward, backward = (_named(getattr(function, "body", []), name) for name in ("forward", "backward"))
        if not (isinstance(forward, ast.FunctionDef) and isinstance(backward, ast.FunctionDef)):
            raise Refusal(f"`{self.case.op}` has no forward and backward of its own.")
        arguments, upstream = ([each.arg for each in its.args.args[1:]] for its in (forward, backward))
        outputs, trained = ([each.name for each in its] for its in (op.formula.outputs, op.formula.gradients))
        if len(upstream) != len(outputs) or not set(found.op.argument_names) <= set(arguments):
            raise Refusal(f"`{self.case.op}` takes or returns other things than its definition.")
        gradients = ", ".join(f"d_{name}" if name in trained else "None" for name in arguments)
        branches = {
            backward: _branch(
                [*op.backward_statements(dict(zip(outputs, upstream, strict=True))), f"return {gradients}"]
            ),
            forward: f"ctx.is_fused = {self._condition(found, op)}\n"
            + _branch([*op.forward_statements, f"return {', '.join(outputs)}"]),
        }
        added = {
            _first_line(its.body[bool(ast.get_docstring(its))]): indent(text, " " * 8) for its, text in branches.items()
        }
        lacking = [each for each in op.library_functions if not re.search(rf"(?m)import {each}$", source)]
        first = next(each for each in ast.parse(source).body if isinstance(each, ast.FunctionDef | ast.ClassDef))
        added[_first_line(function)] = f"{op.definitions}\n\n\n"
        added[_first_line(first)] = f"{library_imports(lacking)}\n\n\n" * bool(lacking) + added.get(
            _first_line(first), ""
        )
        lines = enumerate(source.splitlines(keepends=True), 1)
        return "".join(added.get(number, "") + line for number, line in lines)

    def _condition(self, found: OpAnalysis, op: GeneratedOp) -> str:
        """A DTensor, a missing tensor, one of another shape and any setting that wasn't traced, keep the old code."""
        tensors = [each.name for each in found.op.tensors]
        others = {each.name: repr(each.default) for each in self.case.parameters if each.name not in self.places}
        fixed = others | found.op.fixed_in_forward
        conditions = [f'torch.is_tensor({name}) and not hasattr({name}, "device_mesh")' for name in tensors]
        conditions += [
            f"{name} {'is' if its in ('None', 'True', 'False') else '=='} {its}" for name, its in fixed.items()
        ]
        main = self.case.name_of(self.case.outline.main)
        return " and ".join([*conditions, *op.conditions, *[f"{main}.shape[-1] <= {self.widest}"] * bool(self.widest)])


def _example(argument: object) -> str:
    if not isinstance(argument, TensorSpec):
        return repr(argument)
    return f"torch.zeros({argument.shape}, dtype=torch.{'float32' if argument.is_float else argument.dtype})"


def _branch(statements: list[str]) -> str:
    return f"if ctx.is_fused:\n{indent(chr(10).join(statements), '    ')}\n\n"


def _named(body: list[ast.stmt], name: str) -> ast.stmt | None:
    return next((each for each in body if getattr(each, "name", None) == name), None)


def _first_line(statement: ast.stmt) -> int:
    return min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
