"""The GPUs that every winner is compiled for, by their makers' published figures."""

from liger_perf_workflows.lab.machine import Machine


def _gpu(name: str, capability: tuple[int, int], multiprocessors: int, threads: int, shared_kib: int) -> Machine:
    return Machine(
        gpu=f"simulated {name}",
        capability=capability,
        multiprocessors=multiprocessors,
        threads_per_multiprocessor=threads,
        shared_bytes_per_multiprocessor=shared_kib * 1024,
        simulated=True,
    )


TARGETS = {
    "sm_80": _gpu("A100", (8, 0), 108, 2048, 164),
    "sm_86": _gpu("A10", (8, 6), 72, 1536, 100),
    "sm_89": _gpu("L40S", (8, 9), 142, 1536, 100),
    "sm_90": _gpu("H100", (9, 0), 132, 2048, 228),
    "sm_100": _gpu("B200", (10, 0), 148, 2048, 228),
    # PyTorch reports a capability for it too, which a gate may take for Hopper's.
    "gfx942": _gpu("MI300X", (9, 4), 304, 2048, 64).model_copy(update={"amd_arch": "gfx942"}),
}
