"""Times another commit against a lab's own, on a model's training step."""

import math
from dataclasses import dataclass
from functools import cached_property

from liger_perf_workflows.cases.model import Training
from liger_perf_workflows.judging.speed.cells import Cell, Metric, cell_at, confirmed
from liger_perf_workflows.judging.speed.ratios import Ratio
from liger_perf_workflows.lab.model_experiments import RunSteps
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.affected_kernels import Sources, digest_of
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.patched_models import run_by_patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.commit_patches import patch_between, sources_of
from liger_perf_workflows.regressions.timing import Timing
from liger_perf_workflows.training.alternation import Pair, alternate
from liger_perf_workflows.training.setup import does_not_fit


@dataclass
class StepSubject:
    lab: Lab
    # It stands where a kernel's name does.
    kernel: str
    training: Training

    @cached_property
    def sources(self) -> Sources:
        return sources_of(self.lab)

    def code_digest(self, sources: Sources) -> str:
        return digest_of(package := Package(sources), run_by_patch(package, self.training.model.model_type))

    def against(self, head: Sources) -> Timing:
        cells = self._cells(head)
        if any(cell.in_doubt for cell in cells):
            pairs = zip(cells, self._cells(head), strict=True)
            cells = [confirmed(first, second) if first.is_time else first for first, second in pairs]
        return Timing(cells=cells)

    def again(self, head: Sources, cells: list[Cell], rounds: int) -> list[Cell]:
        """A step's rounds are whole processes, and their number follows from the noise."""
        return self._cells(head)

    def _cells(self, head: Sources) -> list[Cell]:
        base, label = RunSteps(training=self.training, liger=True), self.training.label
        before, after = alternate(
            self.lab, [base, base.model_copy(update={"patch": patch_between(self.sources, head)})]
        )
        if not before.rounds:
            raise does_not_fit(self.training)
        if not after.rounds:
            raise Refusal(f"Its step ({label}) runs out of memory, where the base's doesn't.")
        memory = before.peak_bytes, after.peak_bytes, Ratio(math.log(before.peak_bytes / after.peak_bytes))
        figures: dict[Metric, tuple[float, float, Ratio]] = {Metric.MEMORY: memory}
        if (pair := Pair(before=before, after=after)).timed:
            figures[Metric.STEP] = before.step_us, after.step_us, pair.speedup()
        compiled = self.training.compiled
        return [cell_at(label, f"{label} {metric}", compiled, metric, *its) for metric, its in figures.items()]
