"""The launch-settings sweep: tries every candidate at every shape, then offers the clauses that fit."""

from collections.abc import Iterator

from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.proposers.launch_settings.field import Field
from liger_perf_workflows.proposers.launch_settings.fit import Clause
from liger_perf_workflows.proposers.launch_settings.result import Swept
from liger_perf_workflows.proposers.launch_settings.trials import Trial, Trials
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.search.base import Base, base_for
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.records import Variant

_NO_SETTINGS = "The sweep found no Triton launch in the kernel's own files whose settings it can change."
_NO_SPILLS = "A dry run sweeps only the settings of a launch that spills registers, and found none."


class LaunchSweep:
    name = "launch-settings sweep"

    def propose(self, lab: Lab, notebook: Notebook) -> Iterator[Variant]:
        base = base_for(lab, notebook, self.name)
        if base.parent and self._has_nothing_to_add(notebook, base.parent):
            return
        try:
            swept = sweep(lab, notebook, base)
        except ExperimentFailed as failure:
            if base.parent is None:
                raise Refusal(f"The sweep failed. {failure}") from failure
            notebook.note(f"{base.parent.name} could not be swept. {failure}")
            return
        if swept is None:
            if not notebook.request.left_out:
                notebook.note(_NO_SPILLS if notebook.search_record.machine.simulated else _NO_SETTINGS)
            return
        # Each leader costs a place in the budget and a full verification, so the whole fit goes first.
        whole = swept.table.simplest()
        if base.parent and swept.table.promise(whole) < notebook.ranking.least_to_overtake(base.parent):
            return
        if len(whole) > 1:
            yield (variant := self.variant(notebook, base, swept, whole))
            if not notebook.was_rejected(variant):
                return
        yield from self._one_by_one(notebook, base, swept)

    def variant(self, notebook: Notebook, base: Base, swept: Swept, clauses: list[Clause]) -> Variant:
        first_of_each_site = {clause.site: clause for clause in reversed(clauses)}.values()
        hypotheses = (swept.hypothesis(clause) for clause in clauses if clause in first_of_each_site)
        return base.variant(
            notebook,
            proposer=self.name,
            changes=swept.changes(clauses),
            hypothesis=" ".join(dict.fromkeys(hypotheses)),
            sources=swept.patch(clauses).sources,
            witnesses=swept.witnesses(clauses),
        )

    def _has_nothing_to_add(self, notebook: Notebook, parent: Variant) -> bool:
        """A follow-up offers only the whole fit. Where that was rejected, a part of it may pass."""
        own = (each for each in notebook.ranking.offered if (each.builds_on, each.proposer) == (parent.name, self.name))
        return parent.name in notebook.search_record.followed_up and not any(each.rejection for each in own)

    def _one_by_one(self, notebook: Notebook, base: Base, swept: Swept) -> Iterator[Variant]:
        kept: list[Clause] = []
        tried: set[Trial] = set()
        while clause := swept.table.best_addition(kept, tried):
            # The best clause is judged whatever it promises, so that the table shows what settings can do.
            if (kept or tried) and swept.table.worth(kept, clause) <= 0:
                return
            yield (variant := self.variant(notebook, base, swept, clauses := swept.table.extended(kept, clause)))
            if notebook.took_the_lead(variant):
                kept = clauses
            else:
                tried.add((clause.site, clause.setting))


def sweep(lab: Lab, notebook: Notebook, base: Base) -> Swept | None:
    """None if there is no setting to change."""
    field, machine = Field.of(notebook.search_record), notebook.search_record.machine
    traces = base.traces(notebook, field.cases)
    trials = Trials(notebook.request, machine, base.sources, traces, field.weights, notebook.ranking.allows)
    if not trials.numbers:
        return None
    swept, runs = Swept.of(lab, trials, field.heats), sum(",original," not in line for line in trials.log)
    on = f" of {base.parent.name}" if base.parent else ""
    notebook.note(f"The sweep{on} tried {len(trials.numbers)} settings in {runs} runs over {len(field.cases)} shapes.")
    notebook.attach(f"sweep_on_{base.parent.name}.csv" if base.parent else "sweep.csv", swept.csv)
    return swept
