"""A version with probes at the places of an edit, which says which of them a case reaches."""

import builtins
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.verification.playing import runs
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.coverage.places import Place
from liger_perf_workflows.coverage.probes import NO_PLACE, RAN, TURNS, WENT, probed
from liger_perf_workflows.patch import Patch


class ProbesFailed(Exception):
    """The fault is liger-perf's own."""


class Marks:
    """Where probes leave their numbers. A process has one."""

    def __init__(self, places: dict[int, Place], device: str | None) -> None:
        """With no device, kernels get no probes."""
        self._noted: set[int] = set()
        has_gpu_probes = device == "cuda" and any(place.in_kernel for place in places.values())
        self._flags = torch.zeros(max(places) + 1, dtype=torch.int32, device="cuda") if has_gpu_probes else None
        self.in_kernel = None if device is None else self._store if has_gpu_probes else f"{RAN}({{}})".format
        setattr(builtins, RAN, self._ran)
        setattr(builtins, WENT, self._went)
        setattr(builtins, TURNS, self._turns)

    def take(self) -> set[int]:
        """Those left since the last time."""
        noted, self._noted = self._noted - {NO_PLACE}, set()
        if self._flags is not None:
            noted.update(self._flags.nonzero().flatten().tolist())
            self._flags.zero_()
        return noted

    def _store(self, number: int) -> str:
        assert self._flags is not None
        return store_at(self._flags[number].data_ptr())

    def _ran(self, number: int) -> None:
        self._noted.add(number)

    def _turns(self, number: int, turns: Iterable[Any]) -> Iterator[Any]:
        for earlier, each in enumerate(turns):
            self._noted.update([number] * bool(earlier))
            yield each

    def _went(self, if_true: int, if_false: int, value: Any, is_tested: bool) -> Any:
        # A comparison of tensors makes a mask, and decides no way.
        is_a_truth = is_tested or isinstance(value, bool)
        self._noted.update([if_true if value else if_false] if is_a_truth else [if_true, if_false])
        return value


def store_at(address: int) -> str:
    return f"tl.store(tl.full([1], {address}, tl.int64).to(tl.pointer_type(tl.int32)), 1)"


class Probed:
    """On a GPU a probe would change what a kernel compiles to, so there a twin with probes runs after the version."""

    def __init__(
        self, task: ChildTask, kernel: str | None, patch: Patch, places: dict[int, Place], removed: bool
    ) -> None:
        """The version is the original if `removed`, and else the variant."""
        self._device, self._places = task.device, places
        own = {number: place for number, place in places.items() if place.is_removed == removed}
        self._marks, self.twin = Marks(own, self._device), None
        self.has_kernel_probes = any(place.in_kernel for place in own.values())
        try:
            if own:
                self.twin = Version(task, kernel, probed(patch, own, removed, self._marks.in_kernel))
        except Exception as error:
            # If the version fails without probes too, that is its own fault.
            Version(task, kernel, None if removed else patch)
            raise ProbesFailed(f"{type(error).__name__}: {error}") from error
        is_the_version = self.twin if task.interpreted else None
        self.version = is_the_version or Version(task, kernel, None if removed else patch)
        self._lasting = self._marks.take()
        self._cached = {number for number, place in own.items() if place.is_cached}

    @contextmanager
    def noting(self, case: Case, wanted: bool) -> Iterator[set[int]]:
        """The places that the body's run of the case reaches are in the set afterwards."""
        # A rehearsal may have been the only call that got past a cache.
        self._lasting |= self._marks.take() & self._cached
        yield (reached := set[int]())
        if wanted and self.twin and self.twin is not self.version and not case.is_compiled:
            # What doesn't get to run is then reported as such.
            with suppress(Exception):
                runs.run(case, self.twin, self._device)
        reached |= {each for each in self._marks.take() | self._lasting if self._places[each].counts_at(case)}
