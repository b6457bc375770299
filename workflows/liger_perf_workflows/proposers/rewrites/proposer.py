"""The source rewrites as a proposer: those that pay go into one variant, with launch settings swept anew."""

from collections.abc import Iterator

from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.proposers.launch_settings.field import Field
from liger_perf_workflows.proposers.launch_settings.proposer import LaunchSweep
from liger_perf_workflows.proposers.rewrites.screening import Screening, Step
from liger_perf_workflows.search.base import Base, base_for
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.records import Variant
from liger_perf_workflows.source.op_files import Project


class Rewriter:
    name = "source rewrites"

    def propose(self, lab: Lab, notebook: Notebook) -> Iterator[Variant]:
        original = Project.of(notebook.request.kernel, lab)
        # The sweep's clauses are left behind: they were fitted to code that is about to change.
        base = base_for(lab, notebook, LaunchSweep.name, self.name)
        project = Project(base.sources, original.others)
        screening = Screening(lab, notebook.ranking, original)
        steps = screening.choose(project)
        if screening.outcomes:
            shapes = " and ".join(each.label for each in screening.probes)
            notebook.note(f"Rewrites screened at {shapes}, each on top of those kept: {', '.join(screening.outcomes)}.")
        kept: list[Step] = []
        offered: list[list[Step]] = []
        groups = [steps] if steps else []
        while groups:
            group = groups.pop(0)
            # What is left after a half that passed may add up to a variant that has failed already.
            is_new = (together := [*kept, *group]) not in offered
            offered.append(together)
            if variant := self._variant(screening, notebook, project, together, base) if is_new else None:
                yield variant
            if variant and notebook.took_the_lead(variant):
                kept += group
            elif len(group) > 1:
                # One of them may be at fault, and halving finds it in the fewest variants.
                half = (len(group) + 1) // 2
                groups[:0] = [group[:half], group[half:]]

    def _variant(
        self, screening: Screening, notebook: Notebook, project: Project, steps: list[Step], base: Base
    ) -> Variant | None:
        rewritten: Project | None = project
        for step in steps:
            rewritten = rewritten and step.applied_to(rewritten)
        if rewritten is None:
            return None
        field, techniques = Field.of(notebook.search_record), [each.technique for each in steps]
        try:
            swept = screening.sweep(rewritten, field.cases, field.weights, field.heats)
        except ExperimentFailed as failure:
            notebook.note(f"With {' and '.join(techniques)}, the op could not be swept. {failure}")
            return None
        clauses = swept.table.simplest()
        if len(used := [each for each in steps if not each.is_idle(clauses)]) < len(steps):
            return self._variant(screening, notebook, project, used, base) if used else None
        notebook.attach(f"sweep_{notebook.next_name}.csv", swept.csv)
        hypotheses = [*dict.fromkeys(each.rule.hypothesis for each in steps), *map(swept.hypothesis, clauses[:1])]
        return base.variant(
            notebook,
            proposer=self.name,
            changes=[*(each.change for each in steps), *swept.changes(clauses)],
            hypothesis=" ".join(hypotheses),
            sources=rewritten.sources | swept.patch(clauses).sources,
            witnesses=[*swept.witnesses(clauses), notebook.search_record.shapes.headline],
        )
