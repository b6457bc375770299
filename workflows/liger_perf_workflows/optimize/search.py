"""The second stage: proposers offer variants, and each is judged, until a stop rule holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.optimize import script_runs
from liger_perf_workflows.optimize.pytorch_timings import time_pytorch
from liger_perf_workflows.optimize.resume import earlier_notebook, judge_again, open_notebook
from liger_perf_workflows.options.kernel_requests import SearchRequest, Source
from liger_perf_workflows.proposers.claude.proposer import Claude, account_for_llm, reopen_the_conversation, why_no_llm
from liger_perf_workflows.proposers.follow_ups import FollowUps, is_held_back
from liger_perf_workflows.proposers.generated import Generator
from liger_perf_workflows.proposers.given import GivenFiles
from liger_perf_workflows.proposers.host_sizes.proposer import HostSweep
from liger_perf_workflows.proposers.launch_settings.proposer import LaunchSweep
from liger_perf_workflows.proposers.rewrites.proposer import Rewriter
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.search.evaluate import admitted, evaluate, verified
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.proposer import Proposer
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
_AS_OFFERED = {
    "proposer",
    "technique",
    "hypothesis",
    "patch",
    "builds_on",
    "part_of",
    "written_by_model",
    "witnesses",
    "ungated",
}


def search(
    context: StageContext[SearchRequest],
    proposers: Sequence[Proposer] = PROPOSERS,
    pytorch_timings: Measurement | None = None,
) -> None:
    """`pytorch_timings` are those that the job has already made."""
    profile, given = context.workspace.load("profile", Profile), GivenFiles(context.given)
    if profile.casebook.untested:
        raise Refusal(f"No variant could be verified. {profile.casebook.untested}")
    if context.request.only is Source.CLAUDE and (why := why_no_llm(context)):
        raise Refusal(f"`only=claude` leaves nothing to search with, since {why}.")
    if context.llm and not why_no_llm(context):
        proposers = [*proposers, Claude(context.llm, profile, context.observer)]
    if only := context.request.only:
        is_asked = any(not each.left_out for each in context.request.revisions)
        proposers = [each for each in proposers if isinstance(each, _SOURCES[only] + (Claude,) * is_asked)]
    notebook = earlier_notebook(context)
    if notebook and any(isinstance(each, Claude) for each in proposers):
        reopen_the_conversation(context, notebook)
    if notebook is None or given.has_more(notebook) or not _is_over(notebook, proposers):
        notebook = open_notebook(context, profile, notebook)
        account_for_llm(context, notebook)
        searching = _Search(context, profile, notebook)
        stop = searching.revise(proposers) if notebook.search_record.revised else searching.explore(given, proposers)
        if pytorch_timings and pytorch_timings.case == notebook.search_record.shapes.headline:
            notebook.update(pytorch_timings=pytorch_timings)
        else:
            time_pytorch(context, profile, notebook)
        _run_scripts(context, profile, notebook)
        notebook.close(stop)
    context.workspace.write("comparison.md", search_message(notebook.ranking, profile))


def _is_over(notebook: Notebook, proposers: Sequence[Proposer]) -> bool:
    record = notebook.search_record
    if record.stop is None or record.revisions < len(notebook.request.revisions):
        return False
    all_finished = all(each.name in record.finished_proposers for each in proposers)
    return all_finished or record.revised is not None or notebook.reason_to_stop() is not None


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
        if notebook.request.only in (None, Source.SWEEPS):
            for variant in notebook.ranking.offered:
                is_given = variant.proposer == given.name
                if is_given and is_held_back(notebook.ranking, variant) and not notebook.reason_to_stop():
                    self._follow_up(variant)
        # These don't build on the sweep's variant, and often replace it. So its full verification may wait for them.
        rivals = [position for position, each in enumerate(proposers) if isinstance(each, Rewriter | Generator)]
        self._take_turns(proposers, until=max(rivals, default=-1) + 1, may_wait=True)
        self._verify_the_leader()
        if reason := self._take_turns(proposers, until=len(proposers)):
            return reason
        last = [each.name for each in proposers if not isinstance(each, Generator)][-1:]
        stalled = any(map(notebook.has_stalled, last))
        return notebook.reason_to_stop() or (Stop.SMALL_GAINS if stalled else Stop.NO_MORE_IDEAS)

    def revise(self, proposers: Sequence[Proposer]) -> Stop:
        """Changes that are left out need no model, and other words need nothing else."""
        notebook, leaves_out = self.notebook, bool(self.context.request.revisions[-1].left_out)
        if leaves_out:
            self._offer_again(notebook.ranking.intact)
        elif why := why_no_llm(self.context):
            raise Refusal(f"Claude can't make that change, since {why}.")
        # Changes that built on a wrong variant have nothing left to build on.
        is_lost = leaves_out and notebook.ranking.intact and not notebook.ranking.starting_point
        asked = [each for each in proposers if isinstance(each, Claude) != leaves_out and not is_lost]
        stop = self.explore(GivenFiles({}), asked)
        # So that a revision which comes to nothing loses nothing.
        revised, left_out = notebook.ranking.named(notebook.search_record.revised), notebook.request.left_out
        if notebook.ranking.winner is None and any(e.key not in left_out for e in notebook.ranking.changes_of(revised)):
            self._offer_again(revised)
        return stop

    def _take_turns(self, proposers: Sequence[Proposer], until: int, may_wait: bool = False) -> Stop | None:
        notebook = self.notebook
        for position, proposer in enumerate(proposers[:until]):
            if proposer.name in notebook.search_record.finished_proposers:
                continue
            # What one proposer leaves of its share goes to those after it. The generator has one variant at most.
            sharing = 1 + sum(not isinstance(each, Generator) for each in proposers[position + 1 :])
            share = (notebook.budget_left + notebook.budget_spent(proposer.name)) / sharing
            if reason := self._give_turn(proposer, math.ceil(share), may_wait and isinstance(proposer, LaunchSweep)):
                return reason
            notebook.update(finished_proposers=[*notebook.search_record.finished_proposers, proposer.name])
            self.context.observer.saved()
        return None

    def _verify_the_leader(self) -> None:
        """If it is wrong, the next best leads, and the proposers whose offers it may have held back go again."""
        notebook = self.notebook
        while (leader := notebook.ranking.leader) and leader.verification is None:
            _report(self.context, notebook, f"Verifying {leader.name}")
            notebook.amend(judged := verified(self.context.lab, leader, notebook.ranking, self.profile.casebook))
            if judged.rejection:
                again = LaunchSweep.name, Rewriter.name
                notebook.update(
                    finished_proposers=[e for e in notebook.search_record.finished_proposers if e not in again]
                )
                notebook.choose_the_leader_anew()
                for rival in notebook.ranking.offered:
                    if not (rival.rejection or notebook.ranking.is_current(rival)):
                        judge_again(self.context, self.profile, notebook, rival, verdict_holds=False)
            self.context.observer.saved()

    def _offer_again(self, earlier: Variant | None) -> None:
        if earlier and (self.context.lab.runs_untrusted_code or not earlier.written_by_model):
            offered = earlier.model_dump(include=_AS_OFFERED) | {"parts": earlier.changes}
            self._consider(Variant(name=self.notebook.next_name, is_follow_up=True, **offered))

    def _give_turn(self, proposer: Proposer, share: int, may_wait: bool) -> Stop | None:
        lab, notebook = self.context.lab, self.notebook
        offers = proposer.propose(lab, notebook)
        while True:
            # A draft was paid for, so it is finished even if the search is to stop.
            for submitted in notebook.ranking.offered:
                if submitted.draft and submitted.proposer == proposer.name:
                    self._follow_up(submitted)
            if reason := notebook.reason_to_stop():
                return reason
            # Claude stops by itself when it stalls, since a reply that was paid for may hold more.
            has_stalled = notebook.has_stalled(proposer.name) and not isinstance(proposer, Claude)
            if has_stalled or notebook.budget_spent(proposer.name) >= share:
                return None
            _report(self.context, notebook, f"Looking for variants: {proposer.name}")
            if (variant := next(offers, None)) is None:
                return None
            self._consider(variant, may_wait)

    def _follow_up(self, written: Variant) -> None:
        follow_ups = FollowUps(self.context.lab, self.notebook, self.profile.casebook, self.context.observer)
        for variant in follow_ups.of(written):
            self._consider(variant)

    def _consider(self, offered: Variant, may_wait: bool = False) -> None:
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
            variant = evaluate(lab, variant, notebook.ranking, self.profile.casebook, may_wait)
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
