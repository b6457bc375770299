"""What has to be true before a stage spends time on a kernel."""

import difflib

from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.paths import kernel_file, kernel_names, locate
from liger_perf_workflows.options.kernel_requests import KernelRequest
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import GpuFamily


def preflight(lab: Lab, request: KernelRequest) -> Machine:
    check_files(lab, request.kernel)
    machine = lab.machine(request.kernel)
    check_family(machine, request.gpu)
    return machine


def check_family(machine: Machine, wanted: GpuFamily) -> None:
    if wanted not in (GpuFamily.AUTO, machine.family):
        family = machine.family or "compute capability {}.{}".format(*machine.capability)
        raise Refusal(
            f"The job asks for `gpu={wanted}`, but the runner's GPU is {machine.gpu} ({family}). "
            "Leave `gpu` out to use this one."
        )


def check_files(lab: Lab, kernel: str) -> None:
    files = locate(kernel, lab)
    if not lab.files(files.main):
        raise unknown_kernel(kernel, [name for name in kernel_names(lab) if lab.files(locate(name, lab).script)])
    if not lab.files(files.script):
        raise Refusal(f"`{kernel}` has no benchmark script (`{files.script}`), which its shapes come from.")
    if not lab.files(files.tests):
        raise Refusal(f"`{kernel}` has no test file (`{files.tests}`), which a change has to pass.")


def unknown_kernel(kernel: str, names: list[str]) -> Refusal:
    nearest = difflib.get_close_matches(kernel, names, n=1, cutoff=0.5)
    hint = f"Did you mean `{nearest[0]}`?" if nearest else f"Its kernels are: {', '.join(names) or 'none'}."
    return Refusal(f"The checkout has no kernel `{kernel}` (no `{kernel_file(kernel)}`). {hint}")
