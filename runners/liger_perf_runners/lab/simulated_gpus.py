"""The GPU that a dry run pretends to have."""

from liger_perf_workflows.judging.portability.targets import TARGETS
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.request import GpuFamily


def simulated_gpu(family: GpuFamily) -> Machine:
    wanted = GpuFamily.HOPPER if family is GpuFamily.AUTO else family
    return next(machine for machine in TARGETS.values() if machine.family is wanted)
