"""Judges a new op against its definition, and measures it beside that."""

import math
from dataclasses import dataclass
from functools import cached_property

from liger_perf_workflows.cases.case import Casebook
from liger_perf_workflows.cases.formula import MOST_PARTS
from liger_perf_workflows.coverage.places import places_of
from liger_perf_workflows.create.contribution import Contribution
from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.calls.timed_shapes import Shapes, choose_shapes
from liger_perf_workflows.judging.inquiry import Inquiry
from liger_perf_workflows.judging.portability.other_gpus import launch_fault
from liger_perf_workflows.judging.stress.plan import Plan
from liger_perf_workflows.judging.verification import Rightness, Verification, objection, unreached_in_words, weigh
from liger_perf_workflows.lab.experiments import Baseline, Measure
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.options.kernel_requests import KernelRequest
from liger_perf_workflows.patch import Patch

_BRIEF = 12


@dataclass
class Candidate:
    contribution: Contribution
    patch: Patch
    # One lab's checkout lacks the kernel, and the other's has the patch. Both are for untrusted code.
    bare: Lab
    patched: Lab

    @cached_property
    def casebook(self) -> Casebook:
        return record_casebook(self.patched, self._kernel)

    @cached_property
    def shapes(self) -> Shapes:
        return choose_shapes(self.casebook, KernelRequest(subject=self._kernel))

    def verification(self, briefly: bool = False) -> Verification:
        """In brief it runs only a few cases, and so can't show it right."""
        if found := objection(self.bare, self._kernel, self._op_alone):
            return Verification(verdict=Rightness.WRONG, reason=found)
        try:
            return self._on_cases(briefly)
        except ExperimentFailed as failure:
            return Verification(verdict=Rightness.UNKNOWN, reason=str(failure))

    def at_the_most_rows(self) -> Measurement:
        """Its `original` is the kernel, beside PyTorch and torch.compile."""
        asked = Measure(
            kernel=self._kernel,
            cases=self.shapes.regime[-1:],
            pytorch=self.contribution.definition,
            compiled_pytorch=self._is_timed,
        )
        return self.patched.run(asked).cases[0]

    def at_fewer_rows(self) -> list[Measurement]:
        if not (self._is_timed and (cases := self.shapes.regime[:-1])):
            return []
        asked = Measure(kernel=self._kernel, cases=cases, pytorch=self.contribution.definition, hurried=cases)
        return self.patched.run(asked).cases

    @property
    def _is_timed(self) -> bool:
        return not self.patched.machine(self._kernel).simulated

    @property
    def _kernel(self) -> str:
        return self.contribution.kernel

    @property
    def _op_alone(self) -> Patch:
        return Patch(files={kernel_file(self._kernel): self.patch.files[kernel_file(self._kernel)]})

    @property
    def _parts(self) -> int:
        """Of a row, by the widths at which the op runs."""
        common = math.gcd(*(shape[-1] for shape in self.contribution.op.test_shapes))
        return common if common <= MOST_PARTS else 1

    def _on_cases(self, briefly: bool) -> Verification:
        plan = Plan([], self.shapes, self.casebook, self.bare.machine(), self._op_alone)
        places = {} if briefly else dict(enumerate(places_of(self._op_alone, whole_commit=True)))
        inquiry = Inquiry(
            self.bare, self.patch, places, baseline=Baseline.DEFINITION, pytorch=self.contribution.definition
        )
        # No definition fits beside 2³¹ elements in fp64.
        cases = [case for case in plan.cases if not case.is_huge]
        inquiry.run(self._kernel, [case for case in cases if not case.is_speculative][:_BRIEF] if briefly else cases)
        if self._parts > 1 and not briefly:
            inquiry.run(self._kernel, plan.with_parts_at_thresholds(self._parts))
        inquiry.force_the_other_ways()
        verification = weigh(inquiry.checks).doubted(unreached_in_words(list(inquiry.unreached.values())))
        if briefly or verification.verdict is not Rightness.RIGHT:
            return verification
        fault = launch_fault(self.patched, self._kernel, self._op_alone, self.shapes, self.casebook, True, self._parts)
        return (
            verification.model_copy(update={"verdict": Rightness.WRONG, "reason": fault})
            if fault
            else verification.doubted(self.casebook.untested)
        )
