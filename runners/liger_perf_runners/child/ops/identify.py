"""Finds out which GPU this is, and that the checkout imports on it."""

import hashlib
import importlib
import shutil
import subprocess

import torch
import triton

from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.lab.experiments import Identify
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import CudaFailed
from liger_perf_workflows.liger.paths import PACKAGE
from liger_perf_workflows.record import Refusal


def identify(experiment: Identify, task: ChildTask) -> Machine:
    machine = task.simulated or _usable_gpu()
    try:
        version = Version(task, experiment.kernel)
        utilities = importlib.import_module(f"{PACKAGE}.utils")
    except Exception as error:
        raise Refusal(f"The checkout's `{PACKAGE}` can't be imported. {describe(error)}") from error
    if not version.path_in_checkout(str(utilities.__file__)):
        raise Refusal(f"`{PACKAGE}` is imported from `{utilities.__file__}`, not from the checkout.")
    arch = utilities.infer_device_arch() if hasattr(utilities, "infer_device_arch") else None
    return machine.model_copy(
        update={"torch": str(torch.__version__), "triton": triton.__version__, "liger_arch": arch}
    )


def real_gpu() -> Machine:
    properties = torch.cuda.get_device_properties(0)
    return Machine(
        gpu=properties.name,
        capability=(properties.major, properties.minor),
        multiprocessors=properties.multi_processor_count,
        threads_per_multiprocessor=properties.max_threads_per_multi_processor,
        shared_bytes_per_multiprocessor=properties.shared_memory_per_multiprocessor,
    )


def _usable_gpu() -> Machine:
    if torch.version.hip or not torch.cuda.is_available():
        raise Refusal(
            f"The runner has no NVIDIA GPU that torch {torch.__version__} can use. "
            "A dry run (`--device cpu`) needs none, but measures nothing."
        )
    try:
        torch.ones(8, device="cuda").sum().item()
    except Exception as error:
        raise CudaFailed(f"CUDA doesn't work on the runner. {describe(error)}") from error
    card = hashlib.sha256(str(torch.cuda.get_device_properties(0).uuid).encode()).hexdigest()[:8]
    return real_gpu().model_copy(update={"driver": _driver(), "card": card})


def _driver() -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True).stdout.partition("\n")[0].strip()
