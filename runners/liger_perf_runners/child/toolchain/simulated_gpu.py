"""Makes a machine with no GPU look enough like one that a kernel file takes the GPU's branches."""

import ast
from types import SimpleNamespace
from typing import Any

import torch

from liger_perf_runners.child.toolchain.autotuning import use_first_configs
from liger_perf_runners.child.toolchain.interpreter import start_interpreting
from liger_perf_workflows.lab.experiments import INTERPRETED_MULTIPROCESSORS
from liger_perf_workflows.lab.machine import Machine


def simulate(machine: Machine, interpreted: bool) -> None:
    if interpreted:
        start_interpreting()
    else:
        # Only small tensors are really computed, and on a busy machine threads spend longer waiting for each other.
        torch.set_num_threads(1)
    properties = SimpleNamespace(
        name=machine.gpu,
        major=machine.capability[0],
        minor=machine.capability[1],
        multi_processor_count=INTERPRETED_MULTIPROCESSORS if interpreted else machine.multiprocessors,
        total_memory=80 * 2**30,
        gcnArchName=machine.amd_arch,
    )
    torch.version.hip, torch.version.cuda = ("6.4", None) if machine.amd_arch else (None, "13.0")
    cuda: Any = torch.cuda
    cuda.get_device_properties = lambda device=None: properties
    cuda.get_device_capability = lambda device=None: machine.capability
    # Some tests ask the current device, whatever it is, for its memory.
    vars(torch.cpu)["get_device_properties"] = cuda.get_device_properties
    use_first_configs()
    # Compiling for a CPU takes a minute, and says nothing about a GPU.
    torch.compiler.set_stance("force_eager")


def simulate_arch(liger_utilities: Any) -> None:
    """Lets the checkout's own table name the simulated GPU."""
    if hasattr(liger_utilities, "infer_device_arch"):
        real, liger_utilities.infer_device = liger_utilities.infer_device, lambda: "cuda"
        arch = liger_utilities.infer_device_arch()
        liger_utilities.infer_device = real
        liger_utilities.infer_device_arch = lambda device_id=0: arch


class CpuAsCuda(ast.NodeTransformer):
    """Reads `device == "cuda"` as `== "cpu"`: a tensor's device can't be faked."""

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(comparators=[ast.Constant(value="cuda") as name]):
                name.value = "cpu"
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr == "is_cuda" and not ast.unparse(node.value).startswith("torch"):
            node.attr = "is_cpu"
        return self.generic_visit(node)
