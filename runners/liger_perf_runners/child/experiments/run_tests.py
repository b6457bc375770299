"""Runs Liger's tests on a fresh checkout with the patch applied."""

import importlib.util
import math
import os
import random
from collections.abc import Generator
from contextlib import nullcontext
from typing import Any

import pytest
import torch

from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.recording import pytest_runs
from liger_perf_runners.child.recording.writable_checkout import writable_checkout
from liger_perf_runners.child.toolchain.autotuning import use_first_configs
from liger_perf_runners.child.toolchain.failures import is_out_of_memory
from liger_perf_runners.child.toolchain.launch_hooks import watching
from liger_perf_runners.child.verification.playing.probing import Marks
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.coverage.probes import probed
from liger_perf_workflows.lab.experiments import INTERPRETED_TEST_PROGRAMS, INTERPRETED_TEST_SIZE, GateRun, RunTests
from liger_perf_workflows.lab.model_experiments import RunModelTests
from liger_perf_workflows.record import Refusal

_CORES_PER_WORKER = 2
_MOST_WORKERS = 8
# A test function's smallest size is run up to this one, in this many of its combinations.
_LARGEST_INTERPRETED, _MOST_LARGE_ONES = 2**22, 48
# Slower tests are worth running for as long as a place of the change is left, or where there are no others.
_MOST_PROGRAMS_WITH_PATIENCE, _MOST_LARGE_ONES_WITH_PATIENCE = 1024, 400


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


class _InterpretedPart:
    """Leaves the tests that the interpreter can run rightly and soon: small ones with no 16-bit dtype."""

    def __init__(self, is_patient: bool) -> None:
        self._most_programs = _MOST_PROGRAMS_WITH_PATIENCE if is_patient else INTERPRETED_TEST_PROGRAMS
        self._most_large_ones = _MOST_LARGE_ONES_WITH_PATIENCE if is_patient else _MOST_LARGE_ONES

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        by_function: dict[tuple[object, str], list[pytest.Item]] = {}
        for item in items:
            if not any(each is torch.bfloat16 or each is torch.float16 for each in pytest_runs.parameters(item)):
                by_function.setdefault((item.path, pytest_runs.function(item)), []).append(item)
        kept = {item for its in by_function.values() for item in _small_ones(its, self._most_large_ones)}
        for item in (each for each in items if each not in kept):
            item.add_marker(pytest.mark.skip)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        def small(_: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
            has_bfloat16 = any(getattr(each, "dtype", None) is torch.bfloat16 for each in (*args, *kwargs.values()))
            is_small = callable(grid) or math.prod(grid) <= self._most_programs
            return (is_small and not has_bfloat16) or pytest_runs.skip()

        with pytest_runs.without_compiling_or_spawning(), watching(small):
            yield


def _small_ones(items: list[pytest.Item], most_large_ones: int) -> list[pytest.Item]:
    least = min(map(pytest_runs.size, items))
    if least <= INTERPRETED_TEST_SIZE or least > _LARGEST_INTERPRETED:
        return [item for item in items if pytest_runs.size(item) <= INTERPRETED_TEST_SIZE]
    smallest = [item for item in items if pytest_runs.size(item) == least]
    return random.Random(0).sample(smallest, min(len(smallest), most_large_ones))


class _Reach:
    """Notes the places that run in tests which pass, and stops once all have."""

    def __init__(self, marks: Marks, wanted: set[int], is_interpreted: bool) -> None:
        self._marks, self._wanted, self._is_interpreted = marks, wanted, is_interpreted
        self.reached: set[int] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        # What ran before is what importing and setting up ran.
        before = self._marks.take()
        try:
            with nullcontext() if self._is_interpreted else pytest_runs.without_compiling_or_spawning():
                yield
        except BaseException:
            self._marks.take()
            raise
        self.reached |= before | self._marks.take()
        if self.reached >= self._wanted:
            pytest.exit("all places have run", pytest.ExitCode.OK)


def run_tests(experiment: RunTests, task: ChildTask) -> GateRun:
    tally, arguments, patch = _Tally(), list(experiment.tests), experiment.patch
    marks = Marks(experiment.places, task.device)
    reach = _Reach(marks, set(experiment.places), task.interpreted)
    is_of_a_model = isinstance(experiment, RunModelTests)
    part = _InterpretedPart(is_patient=bool(experiment.places) or is_of_a_model)
    plugins: list[object] = [tally, *[part] * task.interpreted]
    if patch and experiment.places:
        patch, plugins = probed(patch, experiment.places, False, marks.in_kernel), [*plugins, reach]
    task = writable_checkout(patch, task)
    workers = min(len(os.sched_getaffinity(0)) // _CORES_PER_WORKER, _MOST_WORKERS)
    if task.simulated:
        Version(task, None)
    elif workers > 1 and not (experiment.alone or experiment.places) and importlib.util.find_spec("xdist"):
        arguments += ["-n", str(workers), "--maxschedchunk", "1"]
    if is_of_a_model:
        use_first_configs()
    status = pytest_runs.run_pytest([*arguments, "--continue-on-collection-errors"], *plugins)
    finished = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
    if status not in finished and not (tally.failed and not tally.passed):
        raise Refusal(f"pytest stopped with status {status} before it had run all of `{experiment.tests[0]}`.")
    return GateRun(
        passed=[test for test in tally.passed if test not in tally.failed],
        failed=tally.failed,
        starved=[test for test, message in tally.failed.items() if is_out_of_memory(message)],
        skipped=tally.skipped,
        expected_failures=tally.expected_failures,
        reached=sorted(reach.reached),
    )
