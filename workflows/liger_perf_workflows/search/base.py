"""What a proposer builds on: the best variant so far, or else the original."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.lab.readings import CaseTrace
from liger_perf_workflows.liger.paths import SHARED_HELPERS, editable_sources
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.revision import Change
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.records import Variant


@dataclass(frozen=True)
class Base:
    originals: dict[str, str]
    parent: Variant | None

    @property
    def sources(self) -> dict[str, str]:
        """The kernel's own files, and the shared helpers if they have changed."""
        own = {path: source for path, source in self.originals.items() if path != SHARED_HELPERS}
        return own | (self.parent.patch.sources if self.parent else {})

    def traces(self, notebook: Notebook, cases: list[Case]) -> list[CaseTrace]:
        traces = map(notebook.search_record.traces.of, cases)
        return [
            each.model_copy(update={"reading": notebook.ranking.reading(self.parent, each.case)}) for each in traces
        ]

    def patch_to(self, sources: Mapping[str, str]) -> Patch:
        """Against the original."""
        changed = {path: its for path, its in (self.sources | dict(sources)).items() if its != self.originals[path]}
        return Patch(files={path: FileChange(before=self.originals[path], after=its) for path, its in changed.items()})

    def variant(
        self,
        notebook: Notebook,
        proposer: str,
        changes: Sequence[Change],
        hypothesis: str,
        sources: Mapping[str, str],
        witnesses: list[Case],
    ) -> Variant:
        """`changes` and `hypothesis` are about what it adds to the parent."""
        own = map(notebook.search_record.shapes.every.index, witnesses)
        parent = self.parent
        return Variant(
            name=notebook.next_name,
            proposer=proposer,
            # Several launches may get the same change.
            technique="; ".join(dict.fromkeys(each.words for each in changes)),
            parts=list(dict.fromkeys(changes)),
            hypothesis=hypothesis,
            patch=self.patch_to(sources),
            builds_on=parent.name if parent else None,
            written_by_model=bool(parent and parent.written_by_model),
            witnesses=list(dict.fromkeys([*own, *(parent.witnesses if parent else [])])),
        )


def base_for(lab: Lab, notebook: Notebook, *replaced: str) -> Base:
    """The leader, less its latest changes if they are of the `replaced` proposers, whose work is being done anew."""
    ranking = notebook.ranking
    kept = ranking.lineage(ranking.starting_point)
    while kept and (kept[-1].proposer in replaced or not ranking.has_every_shape(kept[-1])):
        kept.pop()
    return base_on(lab, notebook, kept[-1] if kept else None)


def base_on(lab: Lab, notebook: Notebook, variant: Variant | None) -> Base:
    return Base(editable_sources(notebook.request.kernel, lab), variant)
