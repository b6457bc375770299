"""Claude as a proposer: it works on drafts with tools, and each one that it submits becomes a variant."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.llm.access import LlmAccess
from liger_perf_workflows.llm.agent import Agent, BadCall
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.proposers.claude import prompt
from liger_perf_workflows.proposers.claude.tools import TOOLS, Submit
from liger_perf_workflows.proposers.claude.workbench import Workbench
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.proposer import spread_witnesses
from liger_perf_workflows.search.records import Profile, Variant
from liger_perf_workflows.workflow import Observer, StageContext

_LONGEST_TECHNIQUE, _LONGEST_HYPOTHESIS = 160, 1500
_UNEXPLAINED = "The conversation ended before this change was explained."


def why_no_llm(context: StageContext[SearchRequest]) -> str:
    if context.llm is None:
        return "there is no Anthropic key"
    if not context.lab.runs_untrusted_code:
        return "this runner can't isolate the code that a model would write"
    return ""


def account_for_llm(context: StageContext[SearchRequest], notebook: Notebook) -> None:
    notebook.update_llm_use(absent_because=why_no_llm(context))
    if context.llm:
        allowance = context.llm.allowance
        spent = max(allowance.tokens_spent, notebook.llm_use.tokens_spent)
        notebook.update_llm_use(token_budget=allowance.token_budget, tokens_spent=spent)


def reopen_the_conversation(context: StageContext[SearchRequest], notebook: Notebook) -> None:
    """If what ended it may be gone."""
    if context.llm and notebook.llm_use.can_go_on(context.llm.allowance.token_budget):
        notebook.update_llm_use(stopped_because="", needs=None)
        finished = [each for each in notebook.search_record.finished_proposers if each != Claude.name]
        notebook.update(finished_proposers=finished, stop=None)


@dataclass
class Claude:
    """All its state is in the notebook, so it goes on from wherever an attempt was stopped."""

    access: LlmAccess
    profile: Profile
    observer: Observer
    name: str = "Claude"

    def propose(self, lab: Lab, notebook: Notebook) -> Iterator[Variant]:
        def report(doing: str) -> None:
            self.observer.saved()
            self.observer.step(doing, notebook.budget_spent(), notebook.request.max_variants)

        agent, workbench = Agent(self.access, notebook, TOOLS, report), Workbench(lab, notebook, self.profile.casebook)
        if notebook.llm_use.conversation is None:
            opening = prompt.briefing(lab, notebook.ranking, self.profile), prompt.notes(notebook)
            agent.begin(prompt.instructions(), *opening)
        while call := agent.next_call(may_ask=not notebook.has_stalled(self.name)):
            try:
                if isinstance(call, Submit):
                    if earlier := _submitted(notebook, call.version):
                        notebook.amend(earlier.model_copy(update=_words_of(call)))
                    else:
                        yield self._variant(workbench, call)
                    agent.answer(prompt.outcome(notebook, call.version))
                else:
                    report(f"Running the model's tool: {call.name}")
                    agent.answer(workbench.perform(call))
            except BadCall as problem:
                agent.answer(str(problem), is_error=True)
        if agent.last_words:
            notebook.note(f"The model's last word: {agent.last_words[:_LONGEST_HYPOTHESIS]}")
        # A reviewer's request may have been declined on purpose.
        if not (agent.last_words and notebook.search_record.revised):
            yield from self._left_behind(workbench)

    def _variant(self, workbench: Workbench, call: Submit) -> Variant:
        notebook, draft = workbench.notebook, workbench.draft(call.version)
        if twin := notebook.twin_of(draft.patch):
            raise BadCall(f"It is the same code as {twin.name}.")
        return Variant(
            name=notebook.next_name,
            proposer=self.name,
            **_words_of(call),
            patch=draft.patch,
            written_by_model=True,
            from_call=len(notebook.llm_use.calls) - 1,
            draft=call.version,
            witnesses=spread_witnesses(notebook.search_record.shapes),
        )

    def _left_behind(self, workbench: Workbench) -> Iterator[Variant]:
        """The best draft that was right and never submitted is judged, unless its timing shows that it can't lead."""
        notebook, ranking = workbench.notebook, workbench.notebook.ranking
        to_beat = ranking.gain(ranking.leader.measurements).value if ranking.leader else 1
        drafts = reversed(notebook.search_record.drafts.items())
        left = {name: its for name, its in drafts if its.is_right and not _submitted(notebook, name)}
        hopeful = [name for name, its in left.items() if its.gain is None or its.gain > to_beat]
        if name := max(hopeful, key=lambda each: left[each].gain or 0, default=None):
            call = Submit(version=name, technique=left[name].technique, hypothesis=_UNEXPLAINED)
            with suppress(BadCall):
                yield self._variant(workbench, call)


def _words_of(call: Submit) -> dict[str, Any]:
    return {"technique": call.technique[:_LONGEST_TECHNIQUE], "hypothesis": call.hypothesis[:_LONGEST_HYPOTHESIS]}


def _submitted(notebook: Notebook, draft: str) -> Variant | None:
    return next((each for each in notebook.ranking.offered if each.draft == draft), None)
