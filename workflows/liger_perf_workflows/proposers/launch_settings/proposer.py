"""The launch-settings sweep: tries every candidate at every shape, then offers the clauses that fit."""

from collections.abc import Iterator

from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.liger.paths import locate
from liger_perf_workflows.proposers.launch_settings.fit import Clause
from liger_perf_workflows.proposers.launch_settings.result import Swept, weights
from liger_perf_workflows.proposers.launch_settings.trials import Trial, Trials
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.records import Variant


class LaunchSweep:
    name = "launch-settings sweep"

    def propose(self, lab: Lab, notebook: Notebook) -> Iterator[Variant]:
        if (swept := _sweep(lab, notebook)) is None:
            return
        # Each leader costs a place in the budget and a full verification, so the whole fit goes first.
        if len(whole := swept.table.simplest()) > 1:
            first_of_each_site = {clause.site: clause for clause in reversed(whole)}
            hypotheses = [swept.hypothesis(clause) for clause in whole if clause in first_of_each_site.values()]
            yield (variant := self._variant(notebook, swept, whole, " ".join(hypotheses)))
            if not notebook.was_rejected(variant):
                return
        yield from self._one_by_one(notebook, swept)

    def _one_by_one(self, notebook: Notebook, swept: Swept) -> Iterator[Variant]:
        kept: list[Clause] = []
        tried: set[Trial] = set()
        while clause := swept.table.best_addition(kept, tried):
            # The best clause is judged whatever it promises, so that the table shows what settings can do.
            if (kept or tried) and swept.table.worth(kept, clause) <= 0:
                return
            clauses, leader = swept.table.extended(kept, clause), notebook.ranking.leader
            base = f"Builds on {leader.name}. " if leader and len(clauses) > 1 else ""
            yield (variant := self._variant(notebook, swept, clauses, base + swept.hypothesis(clause)))
            if notebook.took_the_lead(variant):
                kept = clauses
            else:
                tried.add((clause.site, clause.setting))

    def _variant(self, notebook: Notebook, swept: Swept, clauses: list[Clause], hypothesis: str) -> Variant:
        return Variant(
            name=notebook.next_name,
            proposer=self.name,
            technique=swept.technique(clauses),
            hypothesis=hypothesis,
            patch=swept.patch(clauses),
            witnesses=swept.witnesses(clauses),
        )


def _sweep(lab: Lab, notebook: Notebook) -> Swept | None:
    request, search_record = notebook.request, notebook.search_record
    sources = {path: lab.read(path) for path in locate(request.kernel, lab).own}
    traces = [search_record.traces.of(case) for case in search_record.shapes.every]
    trials = Trials(request, search_record.machine, sources, traces, weights(search_record.shapes))
    if not trials.numbers:
        notebook.note("The sweep found no Triton launch in the kernel's own files whose settings it can change.")
        return None
    try:
        swept = Swept.of(lab, trials)
    except ExperimentFailed as failure:
        raise Refusal(f"The sweep failed. {failure}") from failure
    runs = sum(",original," not in line for line in trials.log)
    notebook.note(f"The sweep tried {len(trials.numbers)} settings in {runs} runs over {len(traces)} shapes.")
    notebook.attach("sweep.csv", swept.csv)
    return swept
