"""Records the first call to the op in each of the kernel's tests: that is where flags and dtypes come from."""

import inspect
import time
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import count

import pytest
import torch

from liger_perf_runners.assignment import Assignment
from liger_perf_runners.worker import pytest_runs
from liger_perf_runners.worker.failures import describe
from liger_perf_runners.worker.launches import Watcher, watching
from liger_perf_runners.worker.record_script import catch_calls
from liger_perf_runners.worker.script_plans import Caught
from liger_perf_runners.worker.tensors import Unrecordable, new_memory_holds, record_case
from liger_perf_runners.worker.versions import Version
from liger_perf_workflows.cases import Case, RecordedCalls, distinct
from liger_perf_workflows.experiments import RecordTests
from liger_perf_workflows.naming import gate_file

_SECONDS = 10
# On a CPU, the matrix products in front of a larger test's op take longer than the whole cap.
_LARGEST_ON_CPU = 2**26


class _Recorder:
    def __init__(self, device: str, seconds: float, on_launch: Watcher) -> None:
        self._seconds, self._on_launch = seconds, on_launch
        self._device = device
        self._deadline = 0.0
        self._calls: dict[pytest.Item, Case | None] = {}
        self._untried: set[str] = set()
        self._is_out_of_time = False
        self.failure = ""

    @property
    def cases(self) -> list[Case]:
        return [case for case in self._calls.values() if case]

    @property
    def missed_flags(self) -> list[str]:
        return sorted(self._untried) if self._is_out_of_time else []

    def pytest_exception_interact(self, node: object, call: pytest.CallInfo[object]) -> None:
        if isinstance(node, pytest.Collector) and call.excinfo:
            self.failure = describe(call.excinfo.value.__cause__ or call.excinfo.value)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # A call that is meant to raise is no valid case.
        items[:] = [item for item in items if "raises(" not in _source(item)]
        # Small tests first, in case the time runs out.
        items.sort(key=pytest_runs.size)
        if self._device == "cpu":
            items[:] = [item for item in items if pytest_runs.size(item) <= _LARGEST_ON_CPU]
        # And the test functions take turns.
        turns: defaultdict[str, Iterator[int]] = defaultdict(count)
        items.sort(key=lambda item: next(turns[_function(item)]))
        self._calls = dict.fromkeys(items)
        # But before all, the first to have each value of a flag.
        bringers = {flag: item for item in reversed(items) for flag in _flags(item)}
        self._untried, early = set(bringers), set(bringers.values())
        items.sort(key=lambda item: item not in early)
        self._deadline = time.monotonic() + self._seconds

    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        self._untried -= _flags(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if time.monotonic() > self._deadline:
            item.session.shouldstop, self._is_out_of_time = "out of time", True
        try:
            with pytest_runs.without_compiling_or_spawning(), watching(self._on_launch), torch.device(self._device):
                yield
        except Caught as caught:
            op, args = caught.args[0]
            with suppress(Unrecordable):
                self._calls[item] = record_case(op, args, _function(item))


def record_tests(experiment: RecordTests, assignment: Assignment) -> RecordedCalls:
    def record(seconds: float, on_launch: Watcher) -> _Recorder:
        recorder = _Recorder(assignment.device, seconds, on_launch)
        pytest_runs.run_pytest([gate_file(experiment.kernel), "--tb=no"], recorder)
        return recorder

    catch_calls(version := Version(assignment, experiment.kernel), experiment.kernel)
    # A launch of some other kernel ends a test too.
    cases = (first := record(_SECONDS, pytest_runs.skip)).cases
    seen = {case.op for case in cases}
    if seen and seen != version.ops().keys():
        # An op that only ever follows another is reached by letting the first through, with its launches skipped.
        for name in seen:
            del version.ops()[name].apply
        with new_memory_holds(1):
            cases += record(_SECONDS / 3, lambda *_: False).cases
    return RecordedCalls(cases=distinct(cases), failure=first.failure, missed_flags=first.missed_flags)


def _flags(item: pytest.Item) -> set[str]:
    """Its parameters, but for sizes and tolerances. A test that is marked to be skipped brings none."""
    is_skipped = item.get_closest_marker("skip") or any(any(each.args) for each in item.iter_markers("skipif"))
    given = item.callspec.params if hasattr(item, "callspec") and not is_skipped else {}
    return {
        f"{name}={value!r}"
        for name, value in given.items()
        if isinstance(value, str | bool | float | torch.dtype | None) and not name.endswith("tol")
    }


def _source(item: pytest.Item) -> str:
    return inspect.getsource(item.function) if isinstance(item, pytest.Function) else ""


def _function(item: pytest.Item) -> str:
    return item.name.partition("[")[0]
