"""The search's memory: every variant with its notes, the leader, and the reasons to stop."""

from liger_perf_workflows.optimize.records import Comparison, Stop, Variant
from liger_perf_workflows.optimize.standing import Standing
from liger_perf_workflows.patch import kernel_file
from liger_perf_workflows.ratios import INDIFFERENCE
from liger_perf_workflows.reports.notes import variant_notes
from liger_perf_workflows.request import Goal, Request
from liger_perf_workflows.workspace import Workspace

_SMALL_GAINS_IN_A_ROW = 2


class Notebook:
    def __init__(self, request: Request, comparison: Comparison, workspace: Workspace) -> None:
        self.request = request
        self.comparison = comparison
        self._workspace = workspace
        self._small_gains: dict[str, int] = {}

    @property
    def standing(self) -> Standing:
        return Standing(self.request, self.comparison)

    @property
    def next_name(self) -> str:
        return f"v{len(self.comparison.variants) + 1}"

    @property
    def budget_left(self) -> int:
        return self.request.max_variants - len(self.comparison.variants)

    def note(self, *notes: str) -> None:
        self._update(notes=[*self.comparison.notes, *notes])

    def attach(self, name: str, content: str) -> None:
        self._workspace.write(name, content)

    def announce(self, variant: Variant) -> None:
        """Writes the variant's files. Before it is judged, its notes hold only the hypothesis."""
        stem = f"{self.request.kernel}_{variant.name}"
        for path, source in variant.patch.sources.items():
            suffix = "" if path == kernel_file(self.request.kernel) else "_backend"
            self._workspace.write(f"{stem}{suffix}.py", source)
        self._workspace.write(f"{stem}.patch", variant.patch.diff)
        self._workspace.write(f"{stem}_notes.md", variant_notes(self.standing, variant))

    def record(self, variant: Variant) -> None:
        if not variant.rejection:
            small = self.standing.gain_over_leader(variant).value < 1 + INDIFFERENCE
            self._small_gains[variant.proposer] = self._small_gains.get(variant.proposer, 0) + 1 if small else 0
        leads = not variant.rejection and self.standing.takes_the_lead(variant)
        leader = variant.name if leads else self.comparison.leader
        self._update(variants=[*self.comparison.variants, variant], leader=leader)
        self.announce(variant)

    def has_stalled(self, proposer: str) -> bool:
        return self._small_gains.get(proposer, 0) >= _SMALL_GAINS_IN_A_ROW

    def reason_to_stop(self) -> Stop | None:
        standing = self.standing
        if standing.target_met(standing.leader):
            return Stop.TARGET_MET
        # The limit is one of time, and says nothing about what memory is left to save.
        if self.request.goal is not Goal.MEMORY and standing.at_the_limit(standing.leader):
            return Stop.AT_THE_LIMIT
        return None if self.budget_left else Stop.BUDGET

    def close(self, stop: Stop) -> None:
        self._update(stop=stop)

    def _update(self, **changes: object) -> None:
        self.comparison = self.comparison.model_copy(update=changes)
        self._workspace.save("comparison", self.comparison)
