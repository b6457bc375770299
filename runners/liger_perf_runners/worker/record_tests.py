"""Records the first call to the op in each of the kernel's tests: that is where flags and dtypes come from."""

import time
from collections.abc import Generator
from contextlib import suppress

import pytest
import torch

from liger_perf_runners.assignment import Assignment
from liger_perf_runners.worker import pytest_runs
from liger_perf_runners.worker.launches import watching
from liger_perf_runners.worker.record_script import catch_calls
from liger_perf_runners.worker.script_plans import Caught
from liger_perf_runners.worker.tensors import Unrecordable, record_case
from liger_perf_runners.worker.versions import Version
from liger_perf_workflows.cases import Case, RecordedCalls, distinct
from liger_perf_workflows.experiments import RecordTests
from liger_perf_workflows.naming import gate_file

_SECONDS = 10
# On a CPU, the matrix products in front of a larger test's op take longer than the whole cap.
_LARGEST_ON_CPU = 2**26


class _Recorder:
    def __init__(self, device: str) -> None:
        self.cases: list[Case] = []
        self._device = device
        self._deadline = 0.0

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # Small tests first: they cover most flags, in case the time runs out.
        items.sort(key=pytest_runs.size)
        if self._device == "cpu":
            items[:] = [item for item in items if pytest_runs.size(item) <= _LARGEST_ON_CPU]
        self._deadline = time.monotonic() + _SECONDS

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if time.monotonic() > self._deadline:
            item.session.shouldstop = "out of time"
        try:
            # A launch of some other kernel ends the test too.
            with pytest_runs.without_compiling_or_spawning(), watching(pytest_runs.skip), torch.device(self._device):
                yield
        except Caught as caught:
            op, args = caught.args[0]
            with suppress(Unrecordable):
                self.cases.append(record_case(op, args, item.name.partition("[")[0]))


def record_tests(experiment: RecordTests, assignment: Assignment) -> RecordedCalls:
    catch_calls(Version(assignment, experiment.kernel), experiment.kernel)
    recorder = _Recorder(assignment.device)
    pytest_runs.run_pytest([gate_file(experiment.kernel), "--tb=no"], recorder)
    return RecordedCalls(cases=distinct(recorder.cases))
