"""Records the first call of the op in the kernel's tests: that is where flags and dtypes come from.

Which tests run depends on their parameters and on what earlier ones gave, and never on the time.
"""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import pytest
import torch

from liger_perf_runners.child.ops.tensors import Unrecordable, new_memory_holds
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.ops.wrappers import WrapperCalls, with_other_settings
from liger_perf_runners.child.recording import pytest_runs
from liger_perf_runners.child.recording.catching import GpuIsShared, catching, refuse_if_crowded_out
from liger_perf_runners.child.recording.script_plans import Caught
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.child.toolchain.launch_hooks import Watcher, watching
from liger_perf_runners.child.toolchain.shapes_only import QuickProducts
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case, RecordedCalls, distinct
from liger_perf_workflows.lab.experiments import RecordTests

# A test function that has run this often without calling the op is about something else.
_MOST_IDLE_RUNS = 3
# Larger tests run only for a flag that no smaller one has.
_LARGEST_FOR_ITS_SIZE = {"cpu": 2**26, "cuda": 2**32}


def record_tests(experiment: RecordTests, task: ChildTask) -> RecordedCalls:
    version = Version(task, experiment.kernel)
    wanted = {name: getattr(version.module, name) for name in experiment.ops or version.ops()}
    cases, failure = list[Case](), ""
    for number, file in enumerate(experiment.files):
        # A launch of some other kernel ends a test too. An op that only ever follows another is then reached by
        # letting the first through, with its launches skipped.
        for on_launch in (pytest_runs.skip, lambda *_: False):
            if not (missing := {name: its for name, its in wanted.items() if all(c.op != name for c in cases)}):
                break
            recorder = _Recorder(missing, task.device, on_launch)
            pytest_runs.run_pytest([file, "--tb=no"], recorder)
            if recorder.crowded_out:
                raise recorder.crowded_out
            cases += recorder.cases
            failure = failure or recorder.failure * (number == 0)
            if not recorder.stopped_at_a_launch and not recorder.cases:
                break
    return RecordedCalls(cases=distinct(cases), failure=failure)


class _Recorder:
    def __init__(self, targets: dict[str, Any], device: str, on_launch: Watcher) -> None:
        self._ops = {name: its for name, its in targets.items() if hasattr(its, "backward")}
        self._wrappers = WrapperCalls({name: targets[name] for name in targets.keys() - self._ops.keys()}, _caught)
        self._targets, self._device, self._on_launch = targets, device, on_launch
        self._recorded: set[str] = set()
        self._idle_runs: Counter[str] = Counter()
        self.cases: list[Case] = []
        self.failure = ""
        self.stopped_at_a_launch = False
        self.crowded_out: GpuIsShared | None = None

    def pytest_exception_interact(self, node: object, call: pytest.CallInfo[object]) -> None:
        if isinstance(node, pytest.Collector) and call.excinfo:
            self.failure = describe(call.excinfo.value.__cause__ or call.excinfo.value)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # A call that is meant to raise is no valid case.
        items[:] = sorted((item for item in items if "raises(" not in pytest_runs.source(item)), key=pytest_runs.size)

    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """True passes the test over."""
        is_idle = self._idle_runs[pytest_runs.function(item)] >= _MOST_IDLE_RUNS
        return True if is_idle or self.crowded_out or set(self._brought_by(item)) <= self._recorded else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        function = pytest_runs.function(item)
        self._idle_runs[function] += 1
        torch.manual_seed(0)
        try:
            with (
                pytest_runs.without_compiling_or_spawning(),
                watching(self._launched),
                catching(self._ops),
                new_memory_holds(1),
                torch.device(self._device),
                QuickProducts(),  # type: ignore[no-untyped-call]
                self._wrappers.noticing(),
            ):
                yield
        except Caught as caught:
            with suppress(Unrecordable):
                call = caught.args[0]
                case = (call if isinstance(call, Case) else call.case("")).named(function)
                is_first = case.wrapping and all(each.op != case.op for each in self.cases)
                self.cases += [case, *(with_other_settings(case, self._targets[case.op]) if is_first else ())]
                self._recorded.update(self._brought_by(item))
                # No later failure makes it a test of something else.
                self._idle_runs[function] = -(2**31)
        except torch.OutOfMemoryError as error:
            try:
                refuse_if_crowded_out(error)
            except GpuIsShared as cause:
                self.crowded_out = cause

    def _launched(self, *launch: Any) -> bool:
        self.stopped_at_a_launch = True
        return self._on_launch(*launch)

    def _brought_by(self, item: pytest.Item) -> Iterator[str]:
        function, is_small = pytest_runs.function(item), pytest_runs.size(item) <= _LARGEST_FOR_ITS_SIZE[self._device]
        given = {name: value for name, value in pytest_runs.named_parameters(item).items() if not name.endswith("tol")}
        yield from [function] * is_small
        for name, value in given.items():
            if isinstance(value, str | bool | float | torch.dtype | None):
                yield f"{function * is_small} {name}={value!r}"
                yield f" {name}={value!r}"
            elif is_small and isinstance(value, int | tuple):
                yield f"{function} {name}={value!r}"


def _caught(case: Case) -> None:
    raise Caught(case)
