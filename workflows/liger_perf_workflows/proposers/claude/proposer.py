"""Claude as a proposer: one question for each idea, and one repair round if the idea fails."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from liger_perf_workflows.lab.protocol import Lab, StyleFailed
from liger_perf_workflows.llm import client
from liger_perf_workflows.llm.access import LlmAccess
from liger_perf_workflows.llm.client import Ending
from liger_perf_workflows.llm.records import Exchange, LlmUse, Repair
from liger_perf_workflows.llm.tokens import Meter
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.proposers.claude import prompt
from liger_perf_workflows.proposers.claude.reply import BadReply, as_patch, read_reply
from liger_perf_workflows.proposers.claude.sources import versions
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.proposer import spread_witnesses
from liger_perf_workflows.search.records import Profile, Variant
from liger_perf_workflows.workflow import Observer, StageContext

_FAILED_CALLS_IN_A_ROW = 4
_LONGEST_TECHNIQUE, _LONGEST_HYPOTHESIS = 160, 1500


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
        spent = max(allowance.tokens_spent, notebook.search_record.llm_use.tokens_spent)
        notebook.update_llm_use(token_budget=allowance.token_budget, tokens_spent=spent)


@dataclass
class Claude:
    """All its state is in the notebook, so it goes on from wherever an attempt was stopped."""

    access: LlmAccess
    profile: Profile
    observer: Observer
    name: str = "Claude"

    def propose(self, lab: Lab, notebook: Notebook) -> Iterator[Variant]:
        while not notebook.search_record.llm_use.stopped_because:
            briefing = prompt.briefing(lab, notebook.ranking, self.profile)
            notebook.update_llm_use(open_exchange=Exchange(briefing=briefing, notes=prompt.notes(notebook.ranking)))
            if variant := self.follow_up(lab, notebook):
                yield variant

    def follow_up(self, lab: Lab, notebook: Notebook) -> Variant | None:
        """Takes the open exchange on until it has a variant to be judged, or is over."""
        while exchange := notebook.search_record.llm_use.open_exchange:
            if exchange.reply is None:
                self._ask(notebook, exchange)
                continue
            call = len(notebook.search_record.llm_use.calls) - 1
            if judged := next((each for each in notebook.search_record.variants if each.from_call == call), None):
                complaint = judged.rejection and prompt.rejection(notebook.ranking, judged)
            else:
                try:
                    return self._variant(lab, notebook, exchange.reply, call, exchange.repair)
                except BadReply as problem:
                    complaint = str(problem)
            _conclude(notebook, exchange, complaint, judged)
        return None

    def _ask(self, notebook: Notebook, exchange: Exchange) -> None:
        use, request = notebook.search_record.llm_use, prompt.request(self.access.allowance.model, exchange)
        if because := _reason_not_to_ask(use, Meter(request).tokens):
            _stop(notebook, because)
            return

        def report(doing: str) -> None:
            self.observer.step(doing, notebook.budget_spent(), notebook.request.max_variants)

        report("Asking the model for a repair" if exchange.repair else "Asking the model")
        self.observer.saved()
        answer = client.ask(self.access, request, lambda seconds: report(f"The model is busy; waiting {seconds} s"))
        still_open = {Ending.ANSWERED: exchange.model_copy(update={"reply": answer.text}), Ending.INTERRUPTED: exchange}
        notebook.update_llm_use(
            calls=[*use.calls, answer.call],
            tokens_spent=use.tokens_spent + answer.call.tokens,
            open_exchange=still_open.get(answer.ending),
        )
        if answer.ending is Ending.FINAL:
            _stop(notebook, f"its last call failed. {answer.call.failure.rstrip('.')}")
        self.observer.saved()

    def _variant(self, lab: Lab, notebook: Notebook, text: str, call: int, repair: Repair | None) -> Variant | None:
        reply = read_reply(text)
        hypothesis = reply.hypothesis[:_LONGEST_HYPOTHESIS]
        if not reply.edits and repair:
            raise BadReply(f"It offers no repair: {hypothesis}")
        if not reply.edits:
            notebook.note(f"The model's last word: {hypothesis}")
            _stop(notebook, "it had no more ideas")
            return None
        patch = as_patch(reply, versions(lab, notebook.ranking))
        # Where the style check fails, the search rejects the variant with the reason.
        with suppress(StyleFailed):
            patch = lab.restyle(patch)
        if not patch.diff:
            raise BadReply("The edits leave the original as it is.")
        if twin := notebook.twin_of(patch):
            raise BadReply(f"The edits give the same code as {twin.name}.")
        return Variant(
            name=notebook.next_name,
            proposer=self.name,
            technique=reply.technique[:_LONGEST_TECHNIQUE],
            hypothesis=f"A repair of {repair.of}. {hypothesis}" if repair and repair.of else hypothesis,
            patch=patch,
            written_by_model=True,
            from_call=call,
            is_repair=bool(repair and repair.of),
            witnesses=spread_witnesses(notebook.search_record.shapes),
        )


def _reason_not_to_ask(use: LlmUse, most_tokens: int) -> str:
    if sum(bool(call.failure) for call in use.calls[-_FAILED_CALLS_IN_A_ROW:]) == _FAILED_CALLS_IN_A_ROW:
        return f"{_FAILED_CALLS_IN_A_ROW} calls in a row failed"
    if use.tokens_spent + most_tokens > use.token_budget:
        return f"another call could take {most_tokens:,} tokens, which the budget doesn't cover"
    return ""


def _conclude(notebook: Notebook, exchange: Exchange, complaint: str, judged: Variant | None) -> None:
    *earlier, call = notebook.search_record.llm_use.calls
    repair_round = None
    if complaint and exchange.repair is None:
        repair = Repair(first_reply=exchange.reply or "", complaint=complaint, of=judged.name if judged else None)
        repair_round = exchange.model_copy(update={"repair": repair, "reply": None})
    call = call if judged else call.model_copy(update={"failure": complaint})
    notebook.update_llm_use(calls=[*earlier, call], open_exchange=repair_round)


def _stop(notebook: Notebook, because: str) -> None:
    notebook.update_llm_use(stopped_because=because, open_exchange=None)
