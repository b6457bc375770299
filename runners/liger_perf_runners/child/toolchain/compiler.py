"""Compiles Triton kernels for a GPU without launching them, on all cores, and reads what they need."""

import contextlib
import hashlib
import math
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from typing import Any

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime import cache
from triton.runtime.jit import create_function_from_signature

from liger_perf_runners.exchange import compiling_notes
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.record import Refusal

_WARP, _AMD_WARP = 32, 64
_MOST_THREADS = 1024
# Along a grid's second and third axes.
_MOST_PROGRAMS = 65535
_REGISTERS_PER_MULTIPROCESSOR = 65536
_REGISTER_GRANULE = 8
_PROGRAMS_PER_MULTIPROCESSOR = 32
_RESERVED_SHARED_BYTES = 1024
# Compiling takes every core, and must not starve a process that is feeding the GPU.
_COMPILING_NICENESS = 10


@dataclass(frozen=True)
class Specialization:
    key: str
    source: Any
    options: Any


@dataclass(frozen=True)
class Resources:
    registers: int
    spill_bytes: int
    resident_programs: int


class Compiler:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        nvidia = GPUTarget("cuda", machine.capability[0] * 10 + machine.capability[1], _WARP)
        self._target = GPUTarget("hip", machine.amd_arch, _AMD_WARP) if machine.amd_arch else nvidia
        self._backend = make_backend(self._target)
        self._binders: dict[int, Any] = {}
        self._resources: dict[str, Resources] = {}

    def specialize(self, kernel: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Specialization, dict[str, Any]]:
        """What Triton would compile for this launch, and the arguments by name.

        It follows Triton's own steps, so that the result lands under the cache key that a launch looks up.
        """
        if id(kernel) not in self._binders:
            self._binders[id(kernel)] = create_function_from_signature(kernel.signature, kernel.params, self._backend)
        kwargs = kwargs | {
            "debug": kwargs.get("debug", kernel.debug) or triton.knobs.runtime.debug,
            "instrumentation_mode": triton.knobs.compilation.instrumentation_mode,
        }
        bound, types, extra = self._binders[id(kernel)](*args, **kwargs)
        options, signature, constants, hints = kernel._pack_args(self._backend, kwargs, bound, types, extra)
        source = ASTSource(kernel, signature, constants, hints)
        return Specialization(f"{source.hash()}-{options.hash()}", source, options), bound

    def is_cached(self, specialization: Specialization) -> bool:
        source = specialization.source
        key = cache.get_cache_key(source, self._backend, specialization.options, get_cache_invalidating_env_vars())
        folder = cache.get_cache_manager(hashlib.sha256(key.encode()).hexdigest())
        return bool(folder.get_group(f"{source.name}.json"))

    def resources(self, specialization: Specialization) -> Resources:
        if specialization.key not in self._resources:
            compiled = self.compile(specialization)
            registers, spill_bytes = _read_usage(compiled.asm["cubin"])
            threads = compiled.metadata.num_warps * _WARP
            rounded = math.ceil(registers / _REGISTER_GRANULE) * _REGISTER_GRANULE
            resident = min(
                _PROGRAMS_PER_MULTIPROCESSOR,
                self.machine.threads_per_multiprocessor // threads,
                _REGISTERS_PER_MULTIPROCESSOR // (rounded * threads),
                self.machine.shared_bytes_per_multiprocessor // (compiled.metadata.shared + _RESERVED_SHARED_BYTES),
            )
            if not resident:
                raise RuntimeError(f"{compiled.name} needs more registers or shared memory than the GPU has")
            self._resources[specialization.key] = Resources(registers, spill_bytes, resident)
        return self._resources[specialization.key]

    def check_launch(self, specialization: Specialization, grid: tuple[int, ...]) -> None:
        """Raises what loading and launching it would."""
        name, threads = specialization.source.name, specialization.options.num_warps * self._target.warp_size
        if threads > _MOST_THREADS:
            raise Refusal(f"`{name}` has {threads} threads in a block, and {_MOST_THREADS} are allowed.")
        if max(grid[1:]) > _MOST_PROGRAMS:
            raise Refusal(f"`{name}` has a grid of {grid}, and {_MOST_PROGRAMS} is allowed past the first axis.")
        needed = self.compile(specialization).metadata.shared
        allowed = self.machine.shared_bytes_per_multiprocessor - (
            0 if self.machine.amd_arch else _RESERVED_SHARED_BYTES
        )
        if needed > allowed:
            raise Refusal(
                f"`{name}` needs {needed / 1024:.0f} KB of shared memory, and a block has {allowed / 1024:.0f}."
            )

    def assembly(self, specialization: Specialization) -> str:
        return str(self.compile(specialization).asm["amdgcn" if self.machine.amd_arch else "ptx"])

    def occupancy(self, num_warps: int, programs_per_multiprocessor: float) -> float:
        return programs_per_multiprocessor * num_warps * _WARP / self.machine.threads_per_multiprocessor

    def compile(self, specialization: Specialization) -> Any:
        return triton.compile(specialization.source, target=self._target, options=specialization.options.__dict__)


def fill_cache(wanted: list[tuple[Compiler, Specialization]]) -> None:
    """Best effort: whatever fails here fails again, with its message, where it is used."""
    distinct = {(id(compiler), each.key): (compiler, each) for compiler, each in wanted}
    missing = ((compiler, each) for compiler, each in distinct.values() if not compiler.is_cached(each))
    # The largest blocks for each thread take longest, so they go first.
    queue = sorted(missing, key=lambda pair: pair[1].options.num_warps)
    cores = min(len(os.sched_getaffinity(0)), len(queue))
    is_launched = any(not compiler.machine.simulated for compiler, _ in queue)
    launcher = triton.runtime.driver.active.launcher_cls if is_launched else None
    workers = []
    for core in range(cores):
        if not (worker := os.fork()):
            try:
                os.nice(_COMPILING_NICENESS)
                for compiler, specialization in queue[core::cores]:
                    compiling_notes.note(core, specialization.source.name)
                    with contextlib.suppress(Exception):
                        compiled = compiler.compile(specialization)
                        if launcher:  # Each signature needs a C stub too.
                            launcher(compiled.src, compiled.metadata)
                compiling_notes.note(core, "")
            finally:
                os._exit(0)
        workers.append(worker)
    for core, worker in enumerate(workers):
        if os.waitpid(worker, 0)[1]:
            compiling_notes.note(core, "")


def fingerprint_triton() -> None:
    """Triton hashes 400 MB of its own library once in each process, unless the process is forked after this."""
    cache.triton_key()


def ignore_line_numbers() -> None:
    """Triton keys its cache on a kernel's line number, so one added import would recompile the whole file."""
    initialize = triton.runtime.jit.JITCallable.__init__

    def initialize_at_line_one(self: Any, function: Any) -> None:
        initialize(self, function)
        self.starting_line_number = 1

    triton.runtime.jit.JITCallable.__init__ = initialize_at_line_one


def _read_usage(cubin: bytes) -> tuple[int, int]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    # A Triton kernel has a stack only for the registers that it spills.
    if not (found := re.search(r"REG:(\d+) STACK:(\d+)", usage)):
        raise RuntimeError(f"cuobjdump gave no register count: {usage[-200:]}")
    return int(found[1]), int(found[2])
