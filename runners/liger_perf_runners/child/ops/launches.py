"""What a call launches: from where, and with what."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from liger_perf_runners.child.ops.calls import Contender
from liger_perf_runners.child.ops.host_work import bytes_of, counting_host_work
from liger_perf_runners.child.ops.tensors import new_memory_holds
from liger_perf_runners.child.toolchain.autotuning import trying_every_config
from liger_perf_runners.child.toolchain.compiler import Compiler, Specialization, fill_cache
from liger_perf_runners.child.toolchain.launch_hooks import constants_of, watching
from liger_perf_workflows.lab.readings import HostWork, Launch
from liger_perf_workflows.request import Pass

_PACKAGE_FOLDER = "src/liger_kernel/"


def precompile(compiler: Compiler, calls: Iterable[Callable[[], object]]) -> None:
    """Makes each call with its launches skipped, then compiles all that they would have needed."""
    wanted: list[Specialization] = []

    def collect(kernel: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        wanted.append(compiler.specialize(kernel, args, kwargs)[0])
        return False

    # A skipped launch leaves its output unwritten, and zeros are safe to index with.
    with watching(collect), trying_every_config(), nullcontext() if compiler.machine.simulated else new_memory_holds(0):
        for call in calls:
            with suppress(Exception):
                call()
    fill_cache([(compiler, each) for each in wanted])


@dataclass
class _Tracer:
    compiler: Compiler
    launches: list[Launch]
    in_pass: Pass = Pass.FORWARD

    def __call__(self, kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        specialization, bound = self.compiler.specialize(kernel, args, kwargs)
        resources = self.compiler.resources(specialization)
        grid = tuple(grid(bound) if callable(grid) else grid)
        caller = next(frame for frame in _callers() if _PACKAGE_FOLDER in frame.f_code.co_filename)
        num_warps = specialization.options.num_warps
        offered = max(math.prod(grid), 1) / self.compiler.machine.multiprocessors
        constants = {name: bound[name] for name in constants_of(kernel)}
        launch = Launch(
            name=kernel.__name__,
            in_pass=self.in_pass,
            path=_PACKAGE_FOLDER + caller.f_code.co_filename.rpartition(_PACKAGE_FOLDER)[2],
            line=caller.f_lineno,
            grid=grid,
            num_warps=num_warps,
            num_stages=specialization.options.num_stages,
            constants=_integers(constants),
            integers=_integers(dict(caller.f_locals)),
            tensors=[name for name, value in caller.f_locals.items() if torch.is_tensor(value)],
            registers=resources.registers,
            spill_bytes=resources.spill_bytes,
            occupancy=self.compiler.occupancy(num_warps, min(resources.resident_programs, offered)),
            possible_occupancy=self.compiler.occupancy(num_warps, resources.resident_programs),
            tensor_bytes=bytes_of((args, kwargs)),
        )
        self.launches.append(launch)
        return not self.compiler.machine.simulated


def trace_launches(compiler: Compiler, contender: Contender) -> tuple[list[Launch], HostWork]:
    tracer, call = _Tracer(compiler, []), contender()
    with watching(tracer), counting_host_work(call) as counter:
        call.forward()
        tracer.in_pass = counter.in_pass = Pass.BACKWARD
        call.backward()
    return tracer.launches, counter.work


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def _integers(values: dict[str, Any]) -> dict[str, int]:
    return {name: value for name, value in values.items() if type(value) is int}
