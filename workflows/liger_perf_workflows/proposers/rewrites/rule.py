"""A rule finds the places where its pattern occurs and its preconditions hold, and offers a rewrite for each."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from liger_perf_workflows.liger.paths import SHARED_HELPERS, module_of
from liger_perf_workflows.proposers.launch_settings.knobs import Kind
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.insertions import importing
from liger_perf_workflows.source.op_files import Project


@dataclass(frozen=True)
class Rewrite:
    # The Triton kernel that it is about; for code that runs in Python alone, the function.
    subject: str
    edits: Edits
    # What the edits call in the file of shared helpers: its name, and the code that defines it.
    helper: tuple[str, str] | None = None

    def sources(self, project: Project, suggestions: bool = False) -> dict[str, str]:
        """With `suggestions`, it also sets the launch settings that a sweep would otherwise choose."""
        sources = dict(project.sources)
        for path, module in project.modules.items():
            edited = self.edits.made_in(module, suggestions)
            if self.helper and f"{self.helper[0]}(" in edited.code:
                edited = importing(edited, module_of(SHARED_HELPERS), self.helper[0])
            sources[path] = edited.code
        if self.helper and self.helper[1] not in (shared := project.source(SHARED_HELPERS)):
            sources[SHARED_HELPERS] = f"{shared.rstrip()}\n\n\n{self.helper[1]}\n"
        return sources


@dataclass(frozen=True)
class Rule:
    name: str
    # For the table of variants, and for a variant's notes.
    technique: str
    hypothesis: str
    # The diagnoses that call for it.
    answers: tuple[Cause, ...]
    find: Callable[[Project], Iterator[Rewrite]]
    # It costs traffic or code that only a spilling kernel can repay.
    needs_spills: bool = False
    saves_memory: bool = False
    # It takes a launch away, which makes room for the host time that other rewrites add.
    saves_host_time: bool = False
    # The launch setting that it frees for the sweep. Where the sweep leaves that alone, it changes nothing.
    frees: Kind | None = None

    def rewrites(self, project: Project) -> list[Rewrite]:
        """Source that a rule can't cope with costs that rule, and not the job."""
        try:
            return list(self.find(project))
        except Exception as error:
            logging.getLogger(__name__).warning("The rule `%s` is left out: it failed with %r.", self.name, error)
            return []
