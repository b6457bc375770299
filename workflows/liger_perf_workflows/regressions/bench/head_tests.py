"""Runs a head's own tests of a kernel or a file, and sees which places of the change they reach."""

from dataclasses import dataclass, field

from liger_perf_workflows.coverage.places import Place
from liger_perf_workflows.judging.liger_tests import Gate, gate_of
from liger_perf_workflows.lab.experiments import RunTests
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.dependents import tests_calling
from liger_perf_workflows.liger.paths import locate
from liger_perf_workflows.regressions.bench.scope import Scope, Unit

_MOST_FILES = 4


@dataclass
class Gates:
    scope: Scope
    base_lab: Lab
    head_lab: Lab
    # A kernel and its wrapper share a file, which is run once.
    _gates: dict[tuple[str, ...], Gate] = field(default_factory=dict)

    def files_of(self, unit: Unit) -> list[str]:
        return tests_calling(self.head_lab, unit.name, unit.entries)[:_MOST_FILES]

    def run(self, unit: Unit, files: list[str]) -> Gate:
        def failing_at_the_base(failed: dict[str, str]) -> dict[str, str]:
            # Whole files, since the base may lack the very tests that failed.
            old = [file for file in files if self.base_lab.files(file) and any(file in test for test in failed)]
            return self.base_lab.run(RunTests(tests=old)).failed if old else {}

        if (key := tuple(files)) not in self._gates:
            self._gates[key] = gate_of(self.head_lab, RunTests(tests=files), failing_at_the_base)
        return self._gates[key]

    def gating(self, unit: Unit) -> list[str]:
        """Its usual file, or else those that call it."""
        return self.head_lab.files(locate(unit.name, self.head_lab).tests) or self.files_of(unit)

    def reached(self, unit: Unit, places: dict[int, Place]) -> list[int]:
        """Those that run in a test that passes."""
        wanted = {number: place for number, place in places.items() if unit.holds(place) and not place.is_removed}
        if not wanted or not (files := self.files_of(unit)):
            return []
        return self.head_lab.run(RunTests(patch=self.scope.patch, tests=files, places=wanted)).reached
