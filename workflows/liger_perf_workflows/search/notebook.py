"""The search's memory: every variant with its notes, the leader, and the reasons to stop."""

from pathlib import PurePosixPath

from liger_perf_workflows.judging.speed.ratios import INDIFFERENCE
from liger_perf_workflows.llm.records import LlmUse
from liger_perf_workflows.options.kernel_requests import Goal, SearchRequest
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Draft, SearchRecord, Stop, Variant
from liger_perf_workflows.search.reports.notes import variant_notes
from liger_perf_workflows.workspace import Workspace

_SMALL_GAINS_IN_A_ROW = 2


class Notebook:
    def __init__(self, request: SearchRequest, search_record: SearchRecord, workspace: Workspace) -> None:
        self.request = request
        self.search_record = search_record
        self._workspace = workspace
        self._twins: dict[str, str] = {}

    @property
    def ranking(self) -> Ranking:
        return Ranking(self.request, self.search_record)

    @property
    def next_name(self) -> str:
        return f"v{len(self.search_record.variants) + 1}"

    @property
    def budget_left(self) -> int:
        return max(self.request.max_variants - self.budget_spent(), 0)

    def budget_spent(self, proposer: str | None = None) -> int:
        return sum(not each.is_follow_up and proposer in (None, each.proposer) for each in self.ranking.offered)

    def twin_of(self, patch: Patch) -> Variant | None:
        return next((each for each in self.ranking.offered if each.patch.digest == patch.digest), None)

    def took_the_lead(self, offered: Variant) -> bool:
        return any(each.has_led for each in self._as_judged(offered))

    def was_rejected(self, offered: Variant) -> bool:
        return any(each.rejection for each in self._as_judged(offered))

    def pass_over(self, offered: Variant, twin: Variant) -> None:
        self._twins[offered.patch.digest] = twin.name

    def note(self, *notes: str) -> None:
        self.update(notes=list(dict.fromkeys([*self.search_record.notes, *notes])))

    def attach(self, name: str, content: str) -> None:
        self._workspace.write(name, content)

    def announce(self, variant: Variant) -> None:
        """Writes the variant's files. Before it is judged, its notes hold only the hypothesis."""
        stem = f"{self.request.kernel}_{variant.name}"
        for path, source in variant.patch.sources.items():
            name = PurePosixPath(path).stem
            suffix = "_backend" if "/backends/" in path else "" if self.request.kernel.endswith(name) else f"_{name}"
            self._workspace.write(f"{stem}{suffix}.py", source)
        self._workspace.write(f"{stem}.patch", variant.patch.diff)
        self._workspace.write(f"{stem}_notes.md", variant_notes(self.ranking, variant))

    def record(self, variant: Variant) -> None:
        small_gains = dict(self.search_record.small_gains)
        if not (variant.rejection or variant.is_follow_up):
            small = self.ranking.gain_over_leader(variant).value < 1 + INDIFFERENCE
            small_gains[variant.proposer] = small_gains.get(variant.proposer, 0) + 1 if small else 0
        self._enter(variant, variants=[*self.search_record.variants, variant], small_gains=small_gains)

    def record_again(self, variant: Variant) -> None:
        self._enter(variant, variants=self._variants_with(variant))

    def amend(self, variant: Variant) -> None:
        self.update(variants=self._variants_with(variant))
        self.announce(variant)

    def choose_the_leader_anew(self) -> None:
        self.update(leader=None)
        for variant in self.ranking.offered:
            if not variant.rejection and self.ranking.is_current(variant) and self.ranking.takes_the_lead(variant):
                self.update(leader=variant.name)
        if (leader := self.ranking.leader) and leader.verification is None:
            self.amend(leader.model_copy(update={"led_unverified": True}))

    def has_stalled(self, proposer: str) -> bool:
        return self.search_record.small_gains.get(proposer, 0) >= _SMALL_GAINS_IN_A_ROW

    def reason_to_stop(self) -> Stop | None:
        ranking = self.ranking
        if ranking.target_met(ranking.leader):
            return Stop.TARGET_MET
        # The limit is one of time, and says nothing about what memory is left to save.
        if self.request.goal is not Goal.MEMORY and ranking.at_the_limit(ranking.leader):
            return Stop.AT_THE_LIMIT
        return None if self.budget_left else Stop.BUDGET

    @property
    def llm_use(self) -> LlmUse:
        return self.search_record.llm_use

    def keep_draft(self, name: str, draft: Draft) -> None:
        self.update(drafts=self.search_record.drafts | {name: draft})

    def update_llm_use(self, **changes: object) -> None:
        self.update(llm_use=self.search_record.llm_use.model_copy(update=changes))

    def close(self, stop: Stop) -> None:
        # Drafts keep their names, by which the variants know them.
        if not self.llm_use.needs:
            self.update_llm_use(conversation=None)
        self.update(stop=stop)

    def update(self, **changes: object) -> None:
        self.search_record = self.search_record.model_copy(update=changes)
        self._workspace.save("comparison", self.search_record)

    def _variants_with(self, variant: Variant) -> list[Variant]:
        return [variant if each.name == variant.name else each for each in self.search_record.variants]

    def _as_judged(self, offered: Variant) -> list[Variant]:
        """An earlier attempt may have judged the same patch under another name."""
        name = self._twins.get(offered.patch.digest, offered.name)
        return [each for each in self.search_record.variants if each.name == name]

    def _enter(self, variant: Variant, **changes: object) -> None:
        leads = not variant.rejection and self.ranking.takes_the_lead(variant)
        self.update(leader=variant.name if leads else self.search_record.leader, **changes)
        self.announce(variant)
