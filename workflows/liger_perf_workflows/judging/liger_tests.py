"""Liger's own test file, as a hard gate."""

import re
from collections.abc import Callable, Container

from liger_perf_workflows.judging import wording
from liger_perf_workflows.lab.experiments import RunTests
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.dependents import dependents
from liger_perf_workflows.liger.paths import locate
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record
from liger_perf_workflows.text import markdown


class Gate(Record):
    passed: int
    skipped: int
    expected_failures: int
    # Failures by test id: those that the original passes, and those that it fails too.
    broken: dict[str, str]
    inherited: dict[str, str]
    # The failures that ran out of memory even alone.
    starved: list[str] = []
    files: list[str] = []
    # The other kernels whose test files are among them, since they run this one's code.
    dependents: list[str] = []


def run_gate(lab: Lab, kernel: str, patch: Patch) -> Gate:
    others = dependents(lab, kernel, patch)
    files = [locate(each, lab).tests for each in (kernel, *others)]
    # Some kernels have a second file, which tests the op without its wrapper.
    tests = RunTests(patch=patch, tests=[*files, *lab.files(f"test/ops/test_{kernel}.py")])
    gate = gate_of(lab, tests, lambda failed: _failing_on_the_original(lab, tests.tests, failed))
    return gate.model_copy(update={"dependents": others})


def _failing_on_the_original(lab: Lab, files: list[str], failed: dict[str, str]) -> set[str]:
    alone = lab.run(RunTests(tests=list(failed), alone=True)).failed
    on_both = failed.keys() & alone
    # A test may fail only when it runs alone, which is no excuse for failing in another way.
    unexcused = {test for test in on_both if _cause(alone[test]) != _cause(failed[test])}
    if unexcused:
        unexcused -= lab.run(RunTests(tests=files)).failed.keys()
    return on_both - unexcused


def _cause(message: str) -> str:
    return re.sub(r"\d[\w.]*", "", message)


def gate_of(lab: Lab, tests: RunTests, failing_before: Callable[[dict[str, str]], Container[str]]) -> Gate:
    """`failing_before` gets the failures by test, and returns the tests that fail without the change too."""
    run = lab.run(tests)
    passed, failed, starved = len(run.passed), run.failed, []
    # Tests run side by side on one GPU, so running out of memory says nothing until the test has run alone.
    if run.starved:
        alone = lab.run(tests.model_copy(update={"tests": run.starved, "alone": True}))
        passed, starved = passed + len(alone.passed), alone.starved
        failed = {test: message for test, message in failed.items() if test not in alone.passed}
    inherited = failing_before(failed) if failed else {}
    return Gate(
        files=tests.tests,
        passed=passed,
        starved=starved,
        skipped=run.skipped,
        expected_failures=run.expected_failures,
        broken={test: message for test, message in failed.items() if test not in inherited},
        inherited={test: message for test, message in failed.items() if test in inherited},
    )


def gate_files(gate: Gate, kernel: str) -> str:
    named = ", ".join(map(markdown.code, gate.files or [kernel, *gate.dependents]))
    return named if gate.files else f"the tests of {named}"


def gate_objection(gate: Gate, kernel: str) -> str:
    if gate.broken:
        count = wording.counted(len(gate.broken), "test")
        return f"It fails {count} of {gate_files(gate, kernel)} that the original passes."
    if not gate.passed:
        return f"No test of {gate_files(gate, kernel)} passed, so the tests vouch for nothing."
    return ""
