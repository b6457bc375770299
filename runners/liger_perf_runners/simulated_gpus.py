"""The GPUs that a dry run compiles for, by NVIDIA's published figures."""

from liger_perf_workflows.machine import Machine
from liger_perf_workflows.request import GpuFamily

# Name, compute capability, multiprocessors, KiB of shared memory in each.
_GPUS = {
    GpuFamily.AMPERE: ("A100", (8, 0), 108, 164),
    GpuFamily.HOPPER: ("H100", (9, 0), 132, 228),
    GpuFamily.BLACKWELL: ("B200", (10, 0), 148, 228),
}


def simulated_gpu(family: GpuFamily) -> Machine:
    name, capability, multiprocessors, shared_kib = _GPUS[GpuFamily.HOPPER if family is GpuFamily.AUTO else family]
    return Machine(
        gpu=f"simulated {name}",
        capability=capability,
        multiprocessors=multiprocessors,
        threads_per_multiprocessor=2048,
        shared_bytes_per_multiprocessor=shared_kib * 1024,
        simulated=True,
    )
