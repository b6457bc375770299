import subprocess
import sys

from tests.runners.repositories import GAIN

PLAIN = """
import torch

def factor():
    return {}

class GainFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        {}
        return x * factor()

    @staticmethod
    def backward(ctx, dy):
        return dy * factor()
"""

# In a process of its own, since versions take over the import of `liger_kernel`.
CHILD = """
import functools, sys, types, torch
from pathlib import Path
from liger_perf_runners.child.ops.compiled_calls import CompiledInputs
from liger_perf_runners.child.ops.versions import Version
from liger_perf_workflows.cases.case import Case, TensorSpec
from liger_perf_workflows.patch import FileChange, Patch

# Dynamo and autograd do as on a GPU; only the code generation is left out.
torch.compile = functools.partial(torch.compile, backend="aot_eager")
checkout, path, heads = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
assignment = types.SimpleNamespace(checkout=checkout, folder=checkout, simulated=None)
case = Case(op="GainFunction", args=(TensorSpec(shape=(2, 4), dtype="float32", requires_grad=True),), origin="")
for head in heads:
    patches = [None, Patch(files={path: FileChange(before="", after=head)})]
    versions = [Version(assignment, "gain", patch) for patch in patches]
    inputs = CompiledInputs(case, "cpu", *versions)
    for version in versions * 2:
        call = inputs.call(version).run()
        print(round((call.outputs[0] / inputs.args[0]).mean().item()), type(call.outputs[0].grad_fn).__name__)
"""


def test_each_version_is_compiled_with_its_own_code_even_one_that_writes_to_its_input(toy):
    (toy / GAIN).write_text(PLAIN.format(2, "pass"))
    command = [sys.executable, "-c", CHILD, str(toy), GAIN, PLAIN.format(3, "pass"), PLAIN.format(3, "x.mul_(5)")]
    child = subprocess.run(command, capture_output=True, text=True)
    factors = (2, 3, 2, 3, 2, 15, 2, 15)
    assert child.stdout.split("\n")[:-1] == [f"{n} CompiledFunctionBackward" for n in factors], child.stderr
