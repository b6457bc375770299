"""Turns ops into kernels and compares them with PyTorch. It needs a process of its own, for Triton's interpreter."""

import json
import runpy
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import torch

from liger_perf_runners.child.formulas import analysis, loading
from liger_perf_runners.child.formulas.example import Example
from liger_perf_runners.child.toolchain.interpreter import start_interpreting
from liger_perf_workflows.generator.op_file import op_file
from liger_perf_workflows.lab.formula_experiments import AnalyzeOp
from liger_perf_workflows.record import Refusal

# Masked lanes with several rows to a program, and a row that takes a loop.
SHAPES = ((5, 36), (2, 8200))


def results_of(call, tensors, operands):
    leaves = {each.name: tensors[each.name].clone().requires_grad_(each.is_trained) for each in operands}
    result = call(leaves)
    outputs = list(result) if isinstance(result, tuple | list) else [result]
    seeded = torch.Generator().manual_seed(0)
    # In place, as a residual may be added.
    total = sum(each.mul_(1).mul(torch.randn(each.shape, generator=seeded)).sum() for each in outputs)
    # Twice, which goes wrong where two gradients share their memory.
    total.backward(retain_graph=True)
    total.backward()
    return [*outputs, *(torch.zeros_like(its) if its.grad is None else its.grad for its in leaves.values())]


def worst_error(found, folder):
    (file := folder / "op.py").write_text(op_file(found.formula, "op", "Op", [each.name for each in found.op.numbers]))
    function, errors = runpy.run_path(str(file))["Op"], []
    example = replace(Example.of(loading.load(found.op.source, folder)), tensors=found.op.tensors)
    # No trace had these values.
    numbers = {each.name: 0.7 * each.value for each in found.op.numbers}
    for rows, width in SHAPES:
        tensors = example.drawn(shape := (rows, width * len(found.formula.inputs[0].nodes)))
        model, wide = example.build(shape), {name: its.double() for name, its in tensors.items()}
        ours = results_of(lambda its: function.apply(*its.values(), *numbers.values()), tensors, example.tensors)
        exact = results_of(
            lambda its, model=model: [each.clone() for each in example.call(model, its, numbers)], wide, example.tensors
        )
        assert [each.shape for each in ours] == [each.shape for each in exact]
        errors += [((a - b).norm() / (b.norm() + 1e-2)).item() for a, b in zip(ours, exact, strict=True)]
    return torch.tensor(errors).max().item()


def outcome(source):
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        try:
            found = analysis.analyze_op(AnalyzeOp(source=source), SimpleNamespace(folder=Path(folder), simulated=True))
        except Refusal as refusal:
            return f"refused: {refusal}"
        return worst_error(found, Path(folder)) if found.formula else f"beyond: {found.obstacle}"


if __name__ == "__main__":
    start_interpreting()
    print(json.dumps([outcome(each) for each in json.load(sys.stdin)]))
