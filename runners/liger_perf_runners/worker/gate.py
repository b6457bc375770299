"""Runs the kernel's test file on a fresh checkout with the patch applied."""

import importlib.util
import math
import os
from collections.abc import Generator
from typing import Any

import pytest
import torch

from liger_perf_runners.assignment import Assignment
from liger_perf_runners.worker import pytest_runs
from liger_perf_runners.worker.launches import watching
from liger_perf_runners.worker.versions import Version
from liger_perf_runners.worker.writable_checkout import writable_checkout
from liger_perf_workflows.experiments import INTERPRETED_TEST_PROGRAMS, INTERPRETED_TEST_SIZE, GateRun, RunTests
from liger_perf_workflows.naming import gate_file
from liger_perf_workflows.record import Refusal

_CORES_PER_WORKER = 2
_MOST_WORKERS = 8


class _Tally:
    def __init__(self) -> None:
        self.passed: list[str] = []
        self.failed: dict[str, str] = {}
        self.skipped = 0
        self.expected_failures = 0

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._fail(report)
        elif report.skipped:
            self.expected_failures += hasattr(report, "wasxfail")
            self.skipped += not hasattr(report, "wasxfail")
        elif report.when == "call":
            self.passed.append(report.nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._fail(report)

    def _fail(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        crash = getattr(report.longrepr, "reprcrash", None)
        lines = crash.message.splitlines()[:1] if crash else report.longreprtext.strip().splitlines()[-1:]
        self.failed[report.nodeid] = "".join(lines)[:300]


class _InterpretedPart(_Tally):
    """The tests that the interpreter can run rightly and soon: small ones with no 16-bit dtype."""

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items:
            half = any(each is torch.bfloat16 or each is torch.float16 for each in pytest_runs.parameters(item))
            if half or pytest_runs.size(item) > INTERPRETED_TEST_SIZE:
                item.add_marker(pytest.mark.skip)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        def small(_: Any, grid: Any, *__: Any) -> bool:
            return callable(grid) or math.prod(grid) <= INTERPRETED_TEST_PROGRAMS or pytest_runs.skip()

        with pytest_runs.without_compiling_or_spawning(), watching(small):
            yield


def run_tests(experiment: RunTests, assignment: Assignment) -> GateRun:
    assignment = writable_checkout(experiment, assignment)
    arguments = experiment.only or [gate_file(kernel) for kernel in (experiment.kernel, *experiment.dependents)]
    tally = _InterpretedPart() if assignment.simulated else _Tally()
    workers = min(len(os.sched_getaffinity(0)) // _CORES_PER_WORKER, _MOST_WORKERS)
    if assignment.simulated:
        Version(assignment, experiment.kernel)
    elif workers > 1 and not experiment.only and importlib.util.find_spec("xdist"):
        arguments += ["-n", str(workers), "--maxschedchunk", "1"]
    status = pytest_runs.run_pytest(arguments, tally)
    finished = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
    # A file that can't be imported interrupts pytest too, but then that is the failure to report.
    if status not in finished and not (tally.failed and not tally.passed):
        raise Refusal(f"pytest stopped with status {status} before it had run all of `{gate_file(experiment.kernel)}`.")
    passed = [test for test in tally.passed if test not in tally.failed]
    return GateRun(passed=passed, failed=tally.failed, skipped=tally.skipped, expected_failures=tally.expected_failures)
