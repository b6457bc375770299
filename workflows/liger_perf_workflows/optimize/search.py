"""The second stage: proposers offer variants, and each is judged, until a stop rule holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from liger_perf_workflows.optimize import script_runs
from liger_perf_workflows.optimize.pytorch_timings import time_pytorch
from liger_perf_workflows.optimize.resume import earlier_notebook, open_notebook
from liger_perf_workflows.options.kernel_requests import SearchRequest, Source
from liger_perf_workflows.proposers.claude.proposer import Claude, account_for_llm, why_no_llm
from liger_perf_workflows.proposers.generated import Generator
from liger_perf_workflows.proposers.given import GivenFiles
from liger_perf_workflows.proposers.host_sizes.proposer import HostSweep
from liger_perf_workflows.proposers.launch_settings.proposer import LaunchSweep
from liger_perf_workflows.proposers.rewrites.proposer import Rewriter
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.search.evaluate import admitted, evaluate
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.proposer import FollowsUp, Proposer
from liger_perf_workflows.search.records import Profile, Stop, Variant
from liger_perf_workflows.search.reports.results import search_message
from liger_perf_workflows.workflow import StageContext

# In their order. Given files come before them, and the model after them where a job has one.
PROPOSERS: tuple[Proposer, ...] = (HostSweep(), LaunchSweep(), Rewriter(), Generator())
_SOURCES: dict[Source, tuple[type, ...]] = {
    Source.SWEEPS: (HostSweep, LaunchSweep),
    Source.REWRITES: (Rewriter,),
    Source.GENERATOR: (Generator,),
    Source.CLAUDE: (Claude,),
}


def search(context: StageContext[SearchRequest], proposers: Sequence[Proposer] = PROPOSERS) -> None:
    profile, given = context.workspace.load("profile", Profile), GivenFiles(context.given)
    if profile.casebook.untested:
        raise Refusal(f"No variant could be verified. {profile.casebook.untested}")
    if context.request.only is Source.CLAUDE and (why := why_no_llm(context)):
        raise Refusal(f"`only=claude` leaves nothing to search with, since {why}.")
    if context.llm and not why_no_llm(context):
        proposers = [*proposers, Claude(context.llm, profile, context.observer)]
    if only := context.request.only:
        proposers = [each for each in proposers if isinstance(each, _SOURCES[only])]
    notebook = earlier_notebook(context)
    if notebook is None or given.has_more(notebook) or not _is_over(notebook, proposers):
        notebook = open_notebook(context, profile, notebook)
        account_for_llm(context, notebook)
        stop = _Search(context, profile, notebook).explore(given, proposers)
        time_pytorch(context, profile, notebook)
        _run_scripts(context, profile, notebook)
        notebook.close(stop)
    context.workspace.write("comparison.md", search_message(notebook.ranking, profile))


def _is_over(notebook: Notebook, proposers: Sequence[Proposer]) -> bool:
    all_finished = all(each.name in notebook.search_record.finished_proposers for each in proposers)
    return notebook.search_record.stop is not None and (all_finished or notebook.reason_to_stop() is not None)


@dataclass(frozen=True)
class _Search:
    context: StageContext[SearchRequest]
    profile: Profile
    notebook: Notebook

    def explore(self, given: GivenFiles, proposers: Sequence[Proposer]) -> Stop:
        notebook = self.notebook
        # Whoever brings a file is owed a verdict on it, whatever the stop rules say.
        for variant in given.propose(self.context.lab, notebook):
            self._consider(variant)
        for position, proposer in enumerate(proposers):
            if proposer.name in notebook.search_record.finished_proposers:
                continue
            # What one proposer leaves of its share goes to those after it. The generator has one variant at most.
            sharing = 1 + sum(not isinstance(each, Generator) for each in proposers[position + 1 :])
            share = (notebook.budget_left + notebook.budget_spent(proposer.name)) / sharing
            if reason := self._give_turn(proposer, math.ceil(share)):
                return reason
            notebook.update(finished_proposers=[*notebook.search_record.finished_proposers, proposer.name])
            self.context.observer.saved()
        last = [each.name for each in proposers if not isinstance(each, Generator)][-1:]
        stalled = any(map(notebook.has_stalled, last))
        return notebook.reason_to_stop() or (Stop.SMALL_GAINS if stalled else Stop.NO_MORE_IDEAS)

    def _give_turn(self, proposer: Proposer, share: int) -> Stop | None:
        lab, notebook = self.context.lab, self.notebook
        offers = proposer.propose(lab, notebook)
        while True:
            while isinstance(proposer, FollowsUp) and (owed := proposer.follow_up(lab, notebook)):
                self._consider(owed)
            if reason := notebook.reason_to_stop():
                return reason
            if notebook.has_stalled(proposer.name) or notebook.budget_spent(proposer.name) >= share:
                return None
            _report(self.context, notebook, f"Looking for variants: {proposer.name}")
            if (variant := next(offers, None)) is None:
                return None
            self._consider(variant)

    def _consider(self, offered: Variant) -> None:
        lab, notebook = self.context.lab, self.notebook
        variant = admitted(
            lab, offered.model_copy(update={"attempt": notebook.search_record.attempt}), notebook.ranking
        )
        # A proposer that was stopped halfway starts from its beginning. The model is told of its own repeats.
        if variant.draft is None and (twin := notebook.twin_of(variant.patch)):
            notebook.pass_over(offered, twin)
            return
        if not variant.rejection:
            _report(self.context, notebook, f"Judging {variant.name}")
            notebook.announce(variant)
            variant = evaluate(lab, variant, notebook.ranking, self.profile.casebook)
        notebook.record(variant)
        self.context.observer.saved()


def _run_scripts(context: StageContext[SearchRequest], profile: Profile, notebook: Notebook) -> None:
    ranking, every = notebook.ranking, context.lab.script_runs == "all"
    # The last stage runs it for the variant that is approved, so a slow op's table needn't wait.
    is_slow = notebook.search_record.traces.is_slow
    measured = [each for each in notebook.search_record.variants if each.measurements and ranking.is_current(each)]
    chosen = [each for each in measured if every or (each == ranking.winner and not is_slow)]
    if chosen and script_runs.wanted(context, notebook.search_record.machine):
        _report(context, notebook, "Running Liger's benchmark script")
        notebook.note(*script_runs.run_beside_original(context, profile, chosen))


def _report(context: StageContext[SearchRequest], notebook: Notebook, doing: str) -> None:
    most = context.request.max_variants
    context.observer.step(doing, most - notebook.budget_left, most)
